"""`suite plan` for 200 benchmarks against one `plan`, and the dashboard of 100 benchmarks with 365 runs each.

With a folder as its argument, the store and its dashboard are left there.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

from benchmarks._command import MESHMARK
from benchmarks._store import BENCHMARKS, NIGHTS, fill_store
from components.campaigns.suites.load import load_suite

_ROUNDS, _MOST_TIMES = 9, 3
_LONGEST_S, _LARGEST_BYTES = 30, 10_000_000
_MATRIX = {"hardware.hosts": [2, 4, 8, 16, 32], "workload.steps": [20, 40, 60, 80], "image.jax": ["0.10.2", "0.11.0"]}
_PRESETS = ("gke-a3-7b", "llm-tiny")


def _seconds(*words: str) -> float:
    began = time.perf_counter()
    subprocess.run([MESHMARK, *words], check=True, capture_output=True)
    return time.perf_counter() - began


def _plan() -> bool:
    items = [{"spec": _PRESETS[number % 2], "name": f"model{number}", "matrix": _MATRIX} for number in range(5)]
    Path("large.json").write_text(json.dumps({"benchmarks": items}))
    count = len(load_suite("large.json").plan.variants)
    _, *rounds = [(_seconds("suite", "plan", "large.json"), _seconds("plan", _PRESETS[0])) for _ in range(_ROUNDS + 1)]
    low, ratio, high = statistics.quantiles([many / one for many, one in rounds])
    many_s, one_s = map(statistics.median, zip(*rounds, strict=True))
    print(f"suite plan of {count} takes {many_s:.2f} s, and one plan {one_s:.2f} s")
    print(f"  {ratio:.2f} times (quartiles {low:.2f} to {high:.2f}); the target is at most {_MOST_TIMES}")
    return ratio <= _MOST_TIMES


def _dashboard() -> bool:
    fill_store(store := Path("store").absolute())
    took, size = _seconds("report", f"--results={store}"), (store / "dashboard.html").stat().st_size
    print(f"The dashboard of {BENCHMARKS} x {NIGHTS} runs takes {took:.1f} s and has {size / 1e6:.2f} MB")
    print(f"  the targets are {_LONGEST_S} s and {_LARGEST_BYTES / 1e6:g} MB")
    return took < _LONGEST_S and size < _LARGEST_BYTES


def main() -> int:
    with tempfile.TemporaryDirectory() as folder, chdir(sys.argv[1] if sys.argv[1:] else folder):
        return not all([_plan(), _dashboard()])


if __name__ == "__main__":
    sys.exit(main())
