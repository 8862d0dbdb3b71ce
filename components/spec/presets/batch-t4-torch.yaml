# A PyTorch container on one N1 machine with a T4, as a Cloud Batch job. It passes if CUDA multiplies two matrices.
name: batch-t4-torch
hardware: {accelerator: t4-1}
target: {kind: batch}
image: {ref: "pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime"}
workload:
  kind: command
  command:
    - python3
    - -c
    - |
      import sys, torch
      if not torch.cuda.is_available():
          sys.exit(f"PyTorch {torch.__version__} finds no CUDA device")
      ones = torch.ones(256, 256, device="cuda")
      product = (ones @ ones)[0, 0].item()
      print(f"{torch.cuda.get_device_name()}, CUDA {torch.version.cuda}: a row of 256 ones sums to {product:g}")
      sys.exit(product != 256)
limits: {first_step: 10m, stall: 5m, total: 1h}
