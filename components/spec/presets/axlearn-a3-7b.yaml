# AXLearn's fuji-7B-v1 on 32 a3-highgpu-8g hosts with TCPX, from stage `gpu` of the Dockerfile in this directory.
name: axlearn-a3-7b
# The fewest hosts for which the configuration has a mesh rule.
hardware: {accelerator: a3-highgpu-8g, hosts: 32}
target: {kind: jobset, queue: multislice-queue}
image: {source: ., dockerfile: Dockerfile, target: gpu}
env: {DATA_DIR: "gs://axlearn-public/tensorflow_datasets"}
workload:
  kind: command
  # The output folder holds the run id, which keeps tonight's run from resuming last night's.
  command: >-
    exec python3 -m axlearn.common.launch_trainer_main
    --module=text.gpt.c4_trainer --config=fuji-7B-v1 --jax_backend=gpu
    --trainer_dir="$MESHMARK_OUTPUT" --data_dir="$DATA_DIR"
    --mesh_selector="gpu-a3-highgpu-8g-$((JAX_NUM_PROCESSES * 8))"
  parser: axlearn
  # AXLearn reports a time every 100 steps, and has no flag for the last step.
  steps: 500
  stop_at_steps: true
  tokens_per_step: 4194304
limits: {first_step: 45m, stall: 20m, total: 3h}
