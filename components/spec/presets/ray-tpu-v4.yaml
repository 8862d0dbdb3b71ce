# The built-in trainer on a KubeRay cluster of one TPU v4 host (2x2x1). For several, set hardware.accelerator=v4-16.
name: ray-tpu-v4
hardware: {accelerator: v4-2x2x1}
target: {kind: ray}
workload:
  kind: llm
  model: {preset: tiny}
  data: synthetic
  steps: 200
  batch_per_device: 32
  sequence_length: 256
  dtype: bfloat16
limits: {first_step: 10m, stall: 5m, total: 1h}
