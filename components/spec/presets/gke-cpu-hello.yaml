# Two pods of two CPU devices on any Kubernetes, as an Indexed Job. Their all-reduce of ones gives 4.
name: gke-cpu-hello
hardware: {accelerator: cpu, hosts: 2, devices_per_host: 2}
target: {kind: job}
workload: {kind: hello}
limits: {start: 15m, first_step: 5m, stall: 2m, total: 1h}
