"""The time of each operation in a run's JAX profile."""

import gzip
import json
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from components.store.run import Run

# Where jax.profiler.start_trace("$MESHMARK_OUTPUT/profile") writes, in a folder for each trace.
_TRACES = "output/profile/plugins/profile"
_MOST_OPERATIONS = 10


class OperationChange(NamedTuple):
    name: str
    before_s: float
    after_s: float


def changed_operations(before: Run, after: Run) -> list[OperationChange]:
    """Those whose total time changed most. Nothing unless both runs have a profile."""
    if not ((old := operation_times(before)) and (new := operation_times(after))):
        return []
    changes = [OperationChange(name, old.get(name, 0.0), new.get(name, 0.0)) for name in sorted({*old, *new})]
    return sorted(changes, key=lambda each: -abs(each.after_s - each.before_s))[:_MOST_OPERATIONS]


def operation_times(run: Run) -> dict[str, float]:
    """Seconds, by the operation's name without its number, which changes from one compilation to the next."""
    microseconds: Counter[str] = Counter()
    for name in _trace_files(run):
        # A host may die as it writes.
        with suppress(OSError, EOFError, zlib.error, ValueError, KeyError, TypeError, AttributeError):
            for event in json.loads(gzip.decompress(run.blobs.read(name) or b""))["traceEvents"]:
                if "dur" in event and {"hlo_op", "hlo_category"} & event.get("args", {}).keys():
                    microseconds[re.sub(r"\.\d+", "", event["name"])] += event["dur"]
    return {name: total / 1e6 for name, total in microseconds.items()}


def _trace_files(run: Run) -> Iterator[str]:
    """One host's file of each trace."""
    for trace in run.blobs.children(run.name(_TRACES)):
        folder = run.name(f"{_TRACES}/{trace}")
        yield from [f"{folder}/{name}" for name in run.blobs.children(folder) if name.endswith(".trace.json.gz")][:1]
