"""Commands on a store of 100 benchmarks with 365 runs each, against a small one, and two large inputs.

With `s3` as its argument, it also copies the stores to a real S3 server, and counts requests there.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from functools import partial
from pathlib import Path
from timeit import timeit
from typing import NamedTuple
from unittest import mock

import meshmark
from benchmarks._command import MESHMARK
from benchmarks._store import BENCHMARKS, NIGHTS, fill_store
from components.core.blobs.base import read_each
from components.core.blobs.bucket import Bucket
from components.measure.own_metrics import MetricValues
from components.spec.command import OwnMetric

_RELEASE, _ROUNDS, _FEW_NIGHTS = "064a9bc", 5, 5
# The command, with a count of its operations on the store's files, and of its requests.
_COUNTED = """
import atexit, logging, sys
seen = []
OPERATIONS = ("open", "os.listdir", "os.scandir")
sys.addaudithook(lambda event, given: event in OPERATIONS and "/store-" in str(given[0]) and seen.append(1))
requests = logging.getLogger("botocore.endpoint")
requests.addFilter(lambda record: record.msg.startswith("Sending http") and seen.append(1))
requests.setLevel(logging.DEBUG)
atexit.register(lambda: print(len(seen), file=sys.stderr))
from pipelines.cli.main import main
main()
"""
_COMMANDS = (
    *("show latest", "show night3-5", "steps latest", "compare night3-5 night2-5", "history", "history --max-age=2d"),
    *("history --format=csv", "report", "experiments", "gc", "prune --older-than=2d", "prune --older-than=2d"),
)
_CALLS: dict[str, Callable[[str], object]] = {
    "Python: show": lambda store: meshmark.show("latest", results=store),
    "Python: history": lambda store: meshmark.history(results=store),
    "Python: run, the pipeline": lambda store: meshmark.run(f"{store}/runs/night3-5/spec.json", {"results": store}),
}


class Cost(NamedTuple):
    seconds: float
    cpu_s: float
    operations: int


def _cost(command: str, store: str, source: Path | None = None) -> Cost:
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", _COUNTED, *command.split(), f"--results={store}"],
        capture_output=True,
        env=os.environ | ({"PYTHONPATH": str(source)} if source else {}),
        check=False,
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    assert b"Traceback" not in done.stderr, done.stderr
    cpu_s = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return Cost(time.perf_counter() - began, cpu_s, int(done.stderr.split()[-1]))


def _commands(small: str, large: str) -> bool:
    print(f"{BENCHMARKS} benchmarks of {_FEW_NIGHTS} runs, and of {NIGHTS}, in {large}: seconds and operations")
    costs = {}
    for command in _COMMANDS:  # The first prune reads each run, and the second has nothing to do.
        few, many = costs[command] = _cost(command, small), _cost(command, large)
        print(f"  {command:28}{few.seconds:6.1f} s {few.operations:7,}{many.seconds:8.1f} s {many.operations:7,}")
    for label, call in _CALLS.items():
        few_s, many_s = (timeit(partial(call, store), number=1) for store in (small, large))
        print(f"  {label:28}{few_s:6.1f} s {'':7}{many_s:8.1f} s")
    pages = 2 * BENCHMARKS * NIGHTS // 1000 * large.startswith("s3")  # A bucket lists 1,000 names a request.
    met = {
        command: costs[command][1].operations <= costs[command][0].operations + pages
        for command in ("show latest", _COMMANDS[-1])
    }
    print(f"  the target is no more operations than in the small store, but for a listing's pages: {met}")
    return all(met.values())


def _export(store: str) -> bool:
    Path("release").mkdir()
    archive = subprocess.run(
        ["git", "-C", Path(__file__).parents[1], "archive", _RELEASE], capture_output=True, check=False
    )
    if archive.returncode:
        print(f"NOT MEASURED: history --format csv, since this clone lacks {_RELEASE}")
        return False
    subprocess.run(["tar", "-xC", "release"], input=archive.stdout, check=True)
    cost = partial(_cost, "history --format=csv", store)
    _, *rounds = [(cost().cpu_s, cost(Path("release").absolute()).cpu_s) for _ in range(_ROUNDS + 1)]
    ratio, (now, then) = (
        statistics.median(new / old for new, old in rounds),
        map(statistics.median, zip(*rounds, strict=True)),
    )
    print(f"history --format csv takes {now:.1f} s of CPU, against {then:.1f} s in 0.2.0: {ratio:.2f} (at most 0.33)")
    return ratio <= 1 / 3


def _own_metrics() -> bool:
    def seconds(count: int) -> float:
        values = MetricValues({f"m{number}": OwnMetric(key=f"k{number}") for number in range(count)})
        line, began = json.dumps({f"k{number}": number / 7 for number in range(count)}), time.process_time()
        for _ in range(5000):
            values.see(line)
        return time.process_time() - began

    ratio = statistics.median(seconds(50) / seconds(5) for _ in range(_ROUNDS))
    print(f"Ten times the workload.metrics, 50 on each line, take {ratio:.1f} times as long (at most 10)")
    return ratio <= 10


def _huge_suite() -> bool:
    item = {"spec": "hello", "matrix": {f"env.{key}": [*range(140)] for key in "AB"}}
    Path("huge.json").write_text(json.dumps({"benchmarks": [item | {"name": f"b{n}"} for n in range(1000)]}))
    began = time.perf_counter()
    code = subprocess.run([MESHMARK, "suite", "plan", "huge.json"], capture_output=True, check=False).returncode
    took = time.perf_counter() - began
    print(f"A suite of 1,000 items with a matrix of 19,600 exits {code} after {took:.1f} s (2, within 2 s)")
    return code == 2 and took <= 2


@contextmanager
def _on_s3(*stores: Path) -> Iterator[list[str]]:
    from tests.standins.buckets import seaweedfs

    with seaweedfs() as variables, mock.patch.dict(os.environ, variables):
        (bucket := Bucket("s3://stores")).prepare()
        files = [path for store in stores for path in store.rglob("*") if path.is_file()]
        list(read_each(bucket, lambda path: bucket.write(str(path.relative_to(Path.cwd())), path.read_bytes()), files))
        yield [bucket.uri(store.name) for store in stores]


def main() -> int:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        small, large = Path("store-small").absolute(), Path("store-large").absolute()
        fill_store(small, nights=_FEW_NIGHTS)
        fill_store(large)
        met = [_own_metrics(), _huge_suite(), _export(str(large))]
        if sys.argv[1:] == ["s3"]:
            with _on_s3(small, large) as buckets:
                met.append(_commands(*buckets))
        return not all([*met, _commands(str(small), str(large))])


if __name__ == "__main__":
    sys.exit(main())
