"""The compiler flags with which published training recipes overlap collectives and compute.

The sources are MaxText's benchmarks/xla_flags_library.py, AXLearn's axlearn/common/compiler_options.py and
axlearn/cloud/gcp/jobset_utils.py, and docs/frameworks/maxtext/README.md of NVIDIA's JAX-Toolbox.
"""

import re
from collections.abc import Mapping

from components.spec.hardware.resolve import Hardware
from components.spec.model import Spec

_GIB = 1 << 30
# Those on which AXLearn and NVIDIA agree for H100s, with NVIDIA's lower threshold for a reduce-scatter.
_GPU = {
    "gpu_enable_latency_hiding_scheduler": "true",
    "gpu_enable_pipelined_all_gather": "true",
    "gpu_enable_pipelined_reduce_scatter": "true",
    "gpu_enable_pipelined_all_reduce": "true",
    "gpu_enable_while_loop_double_buffering": "true",
    "gpu_enable_all_gather_combine_by_dim": "false",
    "gpu_enable_reduce_scatter_combine_by_dim": "false",
    "gpu_all_reduce_combine_threshold_bytes": str(_GIB),
    "gpu_all_gather_combine_threshold_bytes": str(_GIB),
    "gpu_reduce_scatter_combine_threshold_bytes": str(_GIB // 8),
    "disable_hlo_passes": "rematerialization",
}
# AXLearn's for every TPU, without the one that changes random numbers, and with them the loss.
_TPU = {"tpu_enable_latency_hiding_scheduler": "true", "tpu_perform_spmd_cse_prevention": "false"}
# MaxText's for v5e and v6e, and AXLearn's for v6e.
_ASYNC_COLLECTIVES = {
    "tpu_enable_async_collective_fusion": "true",
    "tpu_enable_async_collective_fusion_fuse_all_gather": "true",
    "tpu_enable_async_collective_fusion_multiple_steps": "true",
    "tpu_overlap_compute_collective_tc": "true",
    "enable_async_all_gather": "true",
}
# MaxText's for v5e, and AXLearn's for several slices.
_DATA_PARALLEL = {
    "tpu_enable_data_parallel_all_reduce_opt": "true",
    "tpu_data_parallel_opt_different_sized_ops": "true",
}
_BY_TPU = {
    "v5litepod": _ASYNC_COLLECTIVES | _DATA_PARALLEL,
    "v6e": _ASYNC_COLLECTIVES | {"tpu_scoped_vmem_limit_kib": "98304"},
}
# The variable that holds a platform's flags, and the field of a result's environment that records it.
_VARIABLES = {"gpu": ("XLA_FLAGS", "xla_flags"), "tpu": ("LIBTPU_INIT_ARGS", "libtpu_flags")}


def env_with_flags(spec: Spec) -> dict[str, str]:
    """The spec's `env`, with the flags that it does not give itself, if `hardware.compiler_flags` asks for them."""
    if not spec.hardware.compiler_flags:
        return spec.env
    variable, _ = _VARIABLES[spec.machines.platform]
    own = spec.env.get(variable, "")
    given = set(re.findall(r"--(?:no)?xla_(\w+)", own))
    flags = [f"--xla_{name}={value}" for name, value in _flags_for(spec.machines).items() if name not in given]
    return spec.env | {variable: " ".join([*flags, own]).strip()}


def recorded_flags(spec: Spec) -> dict[str, str]:
    """For a result's environment."""
    if not spec.hardware.compiler_flags:
        return {}
    variable, field = _VARIABLES[spec.machines.platform]
    return {field: env_with_flags(spec)[variable]}


def _flags_for(machines: Hardware) -> Mapping[str, str]:
    if machines.platform == "gpu":
        return _GPU
    return _TPU | _BY_TPU.get(machines.chip or "", {}) | (_DATA_PARALLEL if machines.slices > 1 else {})
