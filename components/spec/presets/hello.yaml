# Two hosts of two devices on this machine. Their all-reduce of ones gives 4.
name: hello
hardware: {accelerator: cpu, hosts: 2, devices_per_host: 2}
target: {kind: local}
workload: {kind: hello}
limits: {start: 5m, first_step: 5m, stall: 2m}
