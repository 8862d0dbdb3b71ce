"""`python -m trainer.ahead_of_time [TOPOLOGY]`: compiles the training step without running it, and prints its figures.

TOPOLOGY, such as v5e:16x16, selects the TPU compiler, which needs libtpu but no TPU. Without it the step is compiled
for CPU devices. The last line of standard output is one JSON object.
"""

import json
import math
import os
import re
import sys
import time
from collections import Counter
from typing import Any

import jax
from jax.experimental import topologies

from trainer.config import VARIABLE, Config, Training
from trainer.llm.attention import KERNELS, choose_attention
from trainer.llm.mesh import make_mesh
from trainer.llm.step import Programs

_COLLECTIVE = re.compile(r" (all-gather|all-reduce|reduce-scatter|all-to-all|collective-permute)(?:-start)?\(")


def tpu_devices(topology: str, slices: int) -> list[Any]:
    family, _, shape = topology.partition(":")
    sides = [int(side) for side in shape.split("x")]
    description = topologies.get_topology_desc(
        topology,
        "tpu",
        chip_config_name="megacore" if family in ("v4", "v5p") else "default",  # Two cores as one device.
        chips_per_host_bounds=(1, 1, 1) if math.prod(sides) == 1 else (2, 2, 1),
        num_slices=slices,
        wrap=_wrapped_axes(sides),
    )
    return list(description.devices)


def _wrapped_axes(sides: list[int]) -> tuple[bool, ...]:
    """Which axes are rings. The compiler assumes none, and would choose other collectives than on the real slice."""
    if len(sides) == 2:
        return *(side == 16 for side in sides), False
    return (all(side % 4 == 0 for side in sides),) * 3


def compile_step(training: Training, devices: list[Any], slices: int) -> dict[str, Any]:
    began = time.monotonic()
    attention = choose_attention(training, devices[0])
    programs = Programs(training, make_mesh(training.mesh, devices, slices), KERNELS[attention])
    facts: dict[str, Any] = {"device_kind": devices[0].device_kind, "jax": jax.__version__, "attention": attention}
    try:
        compiled = programs.lower_step().compile()
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        return facts | {"fits": False, "message": str(error).strip().partition("\n")[0]}
    return facts | {
        "fits": True,
        "bytes_per_device": _bytes_needed(compiled.memory_analysis(), devices[0].platform),
        "collectives": dict(Counter(_COLLECTIVE.findall(compiled.as_text() or ""))),
        "compile_s": round(time.monotonic() - began, 1),
    }


def _bytes_needed(memory: Any, platform: str) -> int:
    if platform == "tpu":  # JAX 0.10 overstates the parts: their sum can exceed a device that the step fits on.
        return int(memory.peak_memory_in_bytes)
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    return int(held + memory.temp_size_in_bytes)


def main() -> None:
    config = Config.from_json(os.environ[VARIABLE])
    assert config.training
    if len(sys.argv) > 1:
        devices = tpu_devices(sys.argv[1], config.slices)
    else:
        jax.config.update("jax_num_cpu_devices", config.training.mesh.devices)
        devices = list(jax.devices())
    print(json.dumps(compile_step(config.training, devices, config.slices)))


if __name__ == "__main__":
    main()
