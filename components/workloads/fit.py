"""Will the training step fit on its devices? By the estimate, with what to change, or by the compiler itself."""

import dataclasses
import importlib.util
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from components.core.errors import BadInputError, MeshmarkError
from components.core.readiness import Finding, Level
from components.core.scratch import scratch_folder
from components.spec.hardware.resolve import Hardware
from components.spec.memory import estimate_memory
from components.spec.training import resolve_training
from components.spec.workload import LlmWorkload
from components.workloads.compiler_flags import env_with_flags
from trainer.config import VARIABLE, Config, Training

if TYPE_CHECKING:
    from components.spec.model import Spec

# The estimate aims to be within a quarter of the compiler's figure, so beyond that there is no doubt.
_DOUBTFUL, _HOPELESS = 0.9, 1.25
_HOPELESS_ON_GPUS = 1.1  # JAX takes only nine tenths of a GPU's memory.


def judge_fit(section: LlmWorkload, machines: Hardware) -> Finding | None:
    """None where a device's memory is not known, as on CPUs."""
    if not (room := machines.memory_per_device):
        return None
    memory = estimate_memory(resolve_training(section, machines), machines)
    message = f"A step needs about {_gib(memory.total)} on each device, and {machines.name} has {_gib(room)}."
    if memory.total <= _DOUBTFUL * room:
        return Finding(Level.OK, "device memory", message)
    hopeless = memory.total > (_HOPELESS_ON_GPUS if machines.platform == "gpu" else _HOPELESS) * room
    hopeless |= memory.state > room
    return Finding(Level.NEVER if hopeless else Level.WARNING, "device memory", message, _remedy(section, machines))


def _remedy(section: LlmWorkload, machines: Hardware) -> str:
    """The first few changes, from the mildest, that together make it fit."""
    room = _DOUBTFUL * (machines.memory_per_device or 0)
    changes: dict[str, str] = {}
    needed = estimate_memory(resolve_training(section, machines), machines).total
    for key, text, value in _savings(section, machines):
        changed = section.model_copy(update={key: value})
        try:
            now = estimate_memory(resolve_training(changed, machines), machines).total
        except ValueError:
            continue
        if now < needed:
            section, needed, changes[key] = changed, now, text
        if needed <= room:
            return f"Set {' '.join(changes.values())}, which needs about {_gib(needed)}."
    best = f" Even with {' '.join(changes.values())} it needs {_gib(needed)}." if changes else ""
    return f"Use more devices in a slice, larger devices, or a smaller workload.model.{best}"


def _savings(section: LlmWorkload, machines: Hardware) -> Iterator[tuple[str, str, Any]]:
    yield "dtype", "workload.dtype=auto", "auto"
    yield "attention", "workload.attention=auto", "auto"
    yield "remat", "workload.remat=auto", "auto"
    fsdp = machines.hosts * machines.devices_per_host // section.mesh.tensor
    whole_slice = section.mesh.model_copy(update={"data": 1, "fsdp": fsdp})
    yield "mesh", f"workload.mesh.data=1 workload.mesh.fsdp={fsdp}", whole_slice
    for passes in range(2, min(section.batch_per_device, 1024) + 1):
        yield "accumulation", f"workload.accumulation={passes}", passes
    length = section.sequence_length
    while (length := length // 2) >= 512:
        yield "sequence_length", f"workload.sequence_length={length}", length


def describe_memory(training: Training, machines: Hardware) -> dict[str, Any]:
    memory = estimate_memory(training, machines)
    return {
        "estimate_bytes": memory.total,
        "device_bytes": machines.memory_per_device,
        "parts": dataclasses.asdict(memory),
    }


def compile_for_target(spec: "Spec") -> dict[str, Any]:
    """Compiles the real step for the spec's TPUs or CPUs, on this machine. Raises if the compiler refuses it."""
    machines = spec.machines
    if not isinstance(spec.workload, LlmWorkload):
        raise BadInputError(f"--compile is for workload.kind llm, and this spec's is {spec.workload.kind}.")
    if machines.platform == "gpu":
        raise BadInputError("--compile is for TPUs and CPUs: XLA needs a GPU to compile for one. Leave it out.")
    if machines.platform == "tpu" and not importlib.util.find_spec("libtpu"):
        raise BadInputError("--compile needs the TPU compiler, which runs on any Linux x86-64: pip install 'jax[tpu]'")
    training = resolve_training(spec.workload, machines)
    compiled = _run_compiler(Config(slices=machines.slices, training=training), machines, env_with_flags(spec))
    if not compiled.pop("fits"):
        remedy = "Lower workload.batch_per_device, or set workload.remat=full or workload.accumulation."
        raise BadInputError(f"The step does not fit on {machines.name}. {compiled['message']}\n{remedy}")
    return compiled | {"estimate_bytes": estimate_memory(training, machines).total}


def _run_compiler(config: Config, machines: Hardware, env: dict[str, str]) -> dict[str, Any]:
    argv = [sys.executable, "-P", "-m", "trainer.ahead_of_time"]
    if machines.platform == "tpu":
        argv.append(f"{machines.chip}:{machines.topology}".replace("v5litepod", "v5e"))
    with scratch_folder() as logs:
        settings = {
            VARIABLE: config.to_json(),
            "JAX_PLATFORMS": "cpu",
            # Without these, libtpu asks the metadata server what it runs on.
            "TPU_SKIP_MDS_QUERY": "1",
            "TPU_ACCELERATOR_TYPE": "v5litepod-4",
            "TPU_WORKER_HOSTNAMES": "localhost",
            "TPU_LOG_DIR": str(logs),
            "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
        }
        flags = {name: env[name] for name in ("XLA_FLAGS", "LIBTPU_INIT_ARGS") if name in env}
        done = subprocess.run(argv, env=os.environ | flags | settings, capture_output=True, text=True, check=False)
    if done.returncode:
        last_lines = "\n".join(line[:500] for line in done.stderr.strip().splitlines()[-8:])
        raise MeshmarkError(f"The compiler ended with code {done.returncode}:\n{last_lines}")
    return dict(json.loads(done.stdout.splitlines()[-1]))


def _gib(size: float) -> str:
    return f"{size / (1 << 30):,.1f} GiB"
