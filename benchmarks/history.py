"""The gate through the real pipeline, its reads among 10,000 stored runs, and the report of a very large run."""

import json
import random
import subprocess
import sys
import tempfile
import time
from array import array
from pathlib import Path

from benchmarks._command import MESHMARK
from components.core.blobs.folder import Folder
from components.gate.index import Entry
from components.gate.replay import MOST_READ
from components.gate.verdict import judge
from components.measure.series import Series
from components.reports.run import render_html
from components.store.run import Run
from meshmark.results.run import HostResult, Result

STORED_RUNS = 10_000
HOSTS, STEPS = 1024, 1000
_LARGEST_REPORT = 2_000_000
_PROGRAM = """
for step in 1 2 3 4 5 6 7; do echo "{\\"step\\": $step, \\"step_time_s\\": $TIME}"; done
echo "{\\"step\\": 8, \\"step_time_s\\": ${LAST:-$TIME}}"
"""


class CountingFolder(Folder):
    reads = 0

    def read(self, name: str) -> bytes | None:
        self.reads += 1
        return super().read(name)


def run_pipeline(folder: Path, *overrides: str) -> tuple[int, Result]:
    spec = json.dumps({"results": str(folder), "workload": {"kind": "command", "command": _PROGRAM, "parser": "json"}})
    done = subprocess.run([MESHMARK, "run", spec, *overrides, "--json"], capture_output=True, cwd=folder, check=False)
    return done.returncode, Result.model_validate_json(done.stdout)


def through_the_pipeline(folder: Path, rng: random.Random) -> tuple[bool, Result]:
    steady = [run_pipeline(folder, f"env.TIME={rng.gauss(0.01, 0.0001):.6f}")[0] for _ in range(10)]
    doubled, result = run_pipeline(folder, "env.TIME=0.01", "env.LAST=0.02")
    slower, _ = run_pipeline(folder, "env.TIME=0.012")
    print(f"Exit codes: ten steady runs {set(steady)}, a doubled last step {doubled}, 20% slower {slower} (0, 0, 3)")
    return (set(steady), doubled, slower) == ({0}, 0, 3), result


def among_many_runs(folder: Path, result: Result, rng: random.Random) -> bool:
    spec = Run(Folder(folder), result.run_id).spec
    seconds, reads = {}, {}
    for count in (100, STORED_RUNS):
        store = folder / str(count)
        (store / "history" / result.name / "runs").mkdir(parents=True)
        for number in range(count):
            changes = {"run_id": f"old-{number:05}", "metrics": {"step_time_s": rng.gauss(1, 0.01)}}
            old = result.model_copy(update=changes)
            (store / "runs" / old.run_id).mkdir(parents=True)
            (store / "runs" / old.run_id / "result.json").write_text(old.model_dump_json())
            (store / "history" / old.name / "runs" / "~".join(Entry.of(old))).touch()
        for case in ("first", "later"):
            blobs, start = CountingFolder(store), time.process_time()
            judge(result, spec, blobs)
            seconds[count], reads[case] = time.process_time() - start, blobs.reads
    print(
        f"Gating against {STORED_RUNS:,} runs reads {reads['later']} objects, or {reads['first']} with nothing cached. "
        f"It takes {seconds[STORED_RUNS]:.2f} s, {seconds[STORED_RUNS] / seconds[100]:.1f} times that against 100."
    )
    return max(reads.values()) <= MOST_READ + 5


def large_report(result: Result, rng: random.Random) -> bool:
    """Noise that puts neighbouring cells of the heat map in different shades gives the largest page."""
    rows = [array("d", (rng.paretovariate(2) / 100 for _ in range(STEPS))) for _ in range(HOSTS)]
    line = [rng.gauss(1, 0.1) for _ in range(STEPS)]
    series = Series(steps=range(STEPS), left_out=[False] * STEPS, loss=line, seconds=line, own_seconds=rows)
    result = result.model_copy(update={"hosts": [HostResult(host=host) for host in range(HOSTS)]})
    start = time.process_time()
    size = len(render_html(result, series).encode())
    took = time.process_time() - start
    print(f"The report of {HOSTS:,} hosts x {STEPS:,} steps has {size / 1e6:.2f} MB (under 2) and takes {took:.2f} s.")
    return size < _LARGEST_REPORT


def main() -> int:
    rng = random.Random(2026)
    with tempfile.TemporaryDirectory() as name:
        is_judged_right, result = through_the_pipeline(Path(name), rng)
        met = [is_judged_right, among_many_runs(Path(name), result, rng), large_report(result, rng)]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
