# Matmul rate, memory bandwidth and the bandwidth of collectives, for two hosts on this machine.
name: probe
hardware: {accelerator: cpu, hosts: 2}
target: {kind: local}
workload: {kind: probe}
limits: {start: 5m, first_step: 5m, stall: 2m}
