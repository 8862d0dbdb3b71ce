# Two hosts on this machine train a small language model on the English text that comes with Python.
name: llm-tiny
hardware: {accelerator: cpu, hosts: 2}
target: {kind: local}
workload:
  kind: llm
  model: {preset: tiny}
  data: [pydoc]
  steps: 40
  batch_per_device: 4
  sequence_length: 256
limits: {start: 5m, first_step: 10m, stall: 2m}
