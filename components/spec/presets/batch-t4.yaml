# The built-in trainer on one N1 machine with a T4, as a Cloud Batch job.
name: batch-t4
hardware: {accelerator: t4-1}
target: {kind: batch}
workload:
  kind: llm
  model: {preset: tiny}
  data: synthetic
  steps: 200
  batch_per_device: 32
  sequence_length: 256
  dtype: float32
limits: {first_step: 10m, stall: 5m, total: 1h}
