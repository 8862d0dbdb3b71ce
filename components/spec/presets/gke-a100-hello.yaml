# Two pods of two A100s that share one spot a2-highgpu-8g node. Their all-reduce of ones gives 4.
name: gke-a100-hello
hardware: {accelerator: a2-highgpu-8g, hosts: 2, devices_per_host: 2, capacity: spot}
target: {kind: job, placement: pack}
workload: {kind: hello}
limits: {first_step: 5m, stall: 2m, total: 1h}
