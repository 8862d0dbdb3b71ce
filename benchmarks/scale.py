"""Ten times the hosts, steps or log volume, through the whole pipeline: time and memory may grow no faster."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

from benchmarks._command import MESHMARK

_FACTOR = 10
_CHATTER = "A line such as a framework logs while it trains, padded to a hundred bytes " + "." * 24


def _program(*, hosts: int = 2, steps: int = 100, megabytes: int = 0) -> list[str]:
    """Hosts that only print, so that all of the time is meshmark's own."""
    step = '{"step": %.0f, "step_time_s": 1e-9, "loss": 2.5}'
    script = f"yes '{_CHATTER}' | head -n {megabytes * 10_000 // hosts}; seq -f '{step}' {steps}"
    workload = {"kind": "command", "command": script, "parser": "json", "steps": steps}
    return [f"hardware.hosts={hosts}", f"workload={json.dumps(workload)}"]


_USUAL: dict[str, tuple[int, Callable[[int], list[str]]]] = {
    "hosts": (16, lambda size: _program(hosts=size)),
    "steps": (20_000, lambda size: _program(steps=size)),
    "MB of logs": (50, lambda size: _program(megabytes=size)),
}


def _cost(words: list[str]) -> tuple[float, float]:
    """The run's seconds, and the peak MiB of its largest process."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output:
        began = time.perf_counter()
        process = subprocess.Popen([MESHMARK, "run", "hello", *words], cwd=folder, stdout=output, stderr=output)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        took = time.perf_counter() - began
        if process.returncode:
            output.seek(0)
            sys.exit(f"The run did not pass:\n{output.read().decode()[-2000:]}")
    return took, usage.ru_maxrss / 1024


def main() -> int:
    missed = False
    for unit, (usual, words) in _USUAL.items():
        (seconds, mib), (more_seconds, more_mib) = _cost(words(usual)), _cost(words(_FACTOR * usual))
        print(
            f"{_FACTOR * usual:,} against {usual:,} {unit}: {more_seconds / seconds:.1f} times the time "
            f"({more_seconds:.0f} s against {seconds:.0f} s), {more_mib / mib:.1f} times the memory "
            f"({more_mib:.0f} against {mib:.0f} MiB); the target is at most {_FACTOR}",
            flush=True,
        )
        missed |= max(more_seconds / seconds, more_mib / mib) > _FACTOR
    return missed


if __name__ == "__main__":
    sys.exit(main())
