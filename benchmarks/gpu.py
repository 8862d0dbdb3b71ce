"""What only a GPU can show: that the observer sees it, that causes are named on it, and the trainer's MFU.

It needs an H100 and JAX for CUDA. Words on the command line choose among observer, causes and trainer.
"""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks._command import meshmark
from benchmarks._slowdowns import MLP, Program, Slowdown
from benchmarks.causes import judge

_ON_H100 = "hardware.accelerator=h100-80gb-1"
_LEAST_MFU = 0.55
_1B = "workload.model.preset=1b", "workload.sequence_length=2048", "workload.batch_per_device=8"
_WIDE = Program("wide", "params, loss = step", (*MLP.settings, _ON_H100))
_COMMAND = f"{sys.executable} {Path(__file__).parent}/slowed/wide.py"
_SLOWDOWNS = (
    Slowdown(_WIDE, "computation", "precision", edits=[('"bfloat16"', '"float32"')]),
    Slowdown(_WIDE, "host", "read_shard", "read_shard(8)"),
    Slowdown(_WIDE, "recompilation", "summarise", "summarise(5)"),
)


def _run(*words: str) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        return meshmark("run", "{hardware: {hosts: 1}}", *words, cwd=folder, must_pass=False)


def observer() -> bool:
    words = "workload.kind=command", *_WIDE.settings
    result = _run(*words, f"workload.command={_COMMAND}")
    facts = {name: result["environment"].get(name) for name in ("device_kind", "driver", "nccl")}
    facts |= {name: result["metrics"].get(name) for name in ("peak_device_memory_bytes", "compile_time_s")}
    print(f"On the GPU: {result['outcome']}, with {facts}. Target: passed, with each known.")
    fallback = _run(*words, f"workload.command=CUDA_VISIBLE_DEVICES= {_COMMAND}")
    print(f"With the GPU hidden: {fallback['outcome']}. {fallback['reason']} Target: it does not pass.")
    return result["outcome"] == "passed" and all(facts.values()) and fallback["outcome"] in ("invalid", "failed")


def causes() -> bool:
    right = [each for each in _SLOWDOWNS if judge(each)]
    print(f"The first cause and its size are right in {len(right)} of {len(_SLOWDOWNS)}. Target: all.")
    return len(right) == len(_SLOWDOWNS)


def trainer() -> bool:
    result = _run(_ON_H100, "workload.kind=llm", *_1B)
    assert result["outcome"] == "passed", result["reason"]
    metrics = result["metrics"]
    print(
        f"Model 1b: {metrics['mfu']:.1%} MFU (target: {_LEAST_MFU:.0%}), {metrics['step_time_s']:.4f} s a step, "
        f"{metrics['first_step_s']:.0f} s to the first, {metrics['peak_device_memory_bytes'] / 1e9:.1f} GB at the peak."
    )
    return bool(metrics["mfu"] >= _LEAST_MFU)


def main(words: Sequence[str]) -> int:
    if "H100" not in subprocess.getoutput("nvidia-smi -L"):
        print(f"Not measured, for want of an H100: the observer and causes on a GPU, and {_LEAST_MFU:.0%} MFU.")
        return 1
    met = [part() for part in (observer, causes, trainer) if not words or part.__name__ in words]
    return not (met and all(met))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
