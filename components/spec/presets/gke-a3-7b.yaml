# The built-in 7B model on two a3-highgpu-8g hosts with TCPX, as a JobSet in Kueue's multislice-queue.
name: gke-a3-7b
hardware: {accelerator: a3-highgpu-8g, hosts: 2}
target: {kind: jobset, queue: multislice-queue}
workload:
  kind: llm
  model: {preset: 7b}
  data: synthetic
  steps: 100
  batch_per_device: 4
  sequence_length: 2048
  dtype: bfloat16
limits: {total: 2h}
