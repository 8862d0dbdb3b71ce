"""What a backend that has started runs on, and how much memory its process has taken."""

from __future__ import annotations

import glob
import os
import resource
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_GPUS = ("cuda", "rocm")
_LONGEST_FLAGS = 2400  # A host has flags for one kind of device, and they must fit into one record.


def describe_devices(backend: Any) -> dict[str, Any]:
    devices = backend.devices()
    platform = devices[0].platform
    return {
        "backend": "gpu" if platform in _GPUS else platform,
        "devices": len(devices),
        "processes": len({device.process_index for device in devices}),
        "process": backend.process_index(),
    }


def describe_software(backend: Any, packages: dict[str, str]) -> dict[str, str]:
    on_gpus = describe_devices(backend)["backend"] == "gpu"
    sources: dict[str, Callable[[], object]] = {
        "python": lambda: sys.version.split()[0],
        "jax": lambda: sys.modules["jax"].__version__,
        "jaxlib": lambda: sys.modules["jaxlib.version"].__version__,
        "libtpu": lambda: packages.get("libtpu") or packages.get("libtpu-nightly"),
        "nccl": lambda: on_gpus and _nccl(packages),
        "device_kind": lambda: backend.local_devices()[0].device_kind,
        "runtime": lambda: " ".join(backend.platform_version.split())[:200],
        "driver": lambda: _first_line("/proc/driver/nvidia/version", "NVRM version"),
        "processor": lambda: _first_line("/proc/cpuinfo", "model name"),
        "xla_flags": lambda: os.environ["XLA_FLAGS"][:_LONGEST_FLAGS],
        "libtpu_flags": lambda: os.environ["LIBTPU_INIT_ARGS"][: _LONGEST_FLAGS - len(facts.get("xla_flags", ""))],
    }
    facts: dict[str, str] = {}
    for name, source in sources.items():
        with suppress(Exception):
            if value := source():
                facts[name] = str(value)
    return facts


def _nccl(packages: dict[str, str]) -> str:
    """JAX prefers the package, which is named for the CUDA release, to the system's library."""
    packaged = [version for name, version in packages.items() if name.startswith("nvidia-nccl-cu")]
    return (packaged or [path.rpartition(".so.")[2] for path in glob.glob("/usr/lib/*/libnccl.so.*.*.*")])[0]


def _first_line(path: str, label: str) -> str:
    with open(path, errors="replace") as lines:
        return next(line.partition(":")[2].strip() for line in lines if line.startswith(label))


def peak_memory(backend: Any) -> dict[str, float]:
    """Of this process, and of its fullest device where the backend counts that."""
    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    peaks = {"peak_host_memory_bytes": float(host)}
    with suppress(Exception):
        counts = filter(None, (device.memory_stats() for device in backend.local_devices()))
        # TPUs count a program's temporary buffers apart, as reserved.
        peaks["peak_device_memory_bytes"] = float(
            max(each.get("peak_bytes_in_use", 0) + each.get("peak_bytes_reserved", 0) for each in counts)
        )
    return peaks
