"""Bringing the gate up to date with a benchmark's stored runs, reading a bounded number of them.

The latest runs are replayed every time, so that runs that overlapped, and acceptances, all take their proper place.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from components.history.acceptance import accepted_runs
from components.history.comparison import Mark
from components.history.index import Entry, Warn, read_results
from components.history.metrics import metric
from components.history.settled import Memory, read_settled, settle
from components.history.tracker import Finding, Tracker
from components.spec.gate import Gate
from components.store.blobs import Blobs
from components.store.result import Result

REPLAYED_RUNS = 40
MOST_READ = 200


@dataclass
class Trail:
    """One metric's tracker, and the marks that it has left."""

    tracker: Tracker
    marks: list[Mark] = field(default_factory=list)

    def add(self, run: str, time: str, value: float, *, accepted: bool = False) -> Finding:
        finding = self.tracker.accept(run, value) if accepted else self.tracker.observe(run, value)
        self.marks.append(Mark(run=run, time=time, value=value, status=finding.status.value, band=finding.band))
        if finding.since:
            start = {"starts": finding.status.value}
            self.marks = [mark.model_copy(update=start) if mark.run == finding.since else mark for mark in self.marks]
        return finding


def new_tracker(gate: Gate, *, lower_is_better: bool) -> Tracker:
    return Tracker(lower_is_better=lower_is_better, tolerance=gate.tolerance, min_runs=gate.min_runs)


def is_comparable(value: float | None) -> bool:
    """The gate compares ratios."""
    return value is not None and 0 < value < math.inf


def replay(
    blobs: Blobs, name: str, past: Sequence[Entry], metrics: Sequence[str], gate: Gate, warn: Warn
) -> tuple[dict[str, Trail], dict[str, Result]]:
    """A trail for each metric through `past`, whose entries share one key, and the results that were read, by id."""
    trails = {each: Trail(new_tracker(gate, lower_is_better=bool(metric(each).lower_is_better))) for each in metrics}
    if not past:
        return trails, {}
    memories: dict[str, Memory] = {}
    if (settled := read_settled(blobs, name, past[0].key, warn)) and not settled.covers(past[-1]):
        past, memories = [entry for entry in past if not settled.covers(entry)], settled.metrics
    for each in trails.keys() & memories.keys():
        memories[each].restore(trails[each].tracker)
    past = past[-MOST_READ:]
    accepted = accepted_runs(blobs, name)
    results = {result.run_id: result for result in read_results(blobs, (entry.run_id for entry in past), warn)}
    for place, entry in enumerate(past, start=1):
        for each, trail in trails.items():
            if (result := results.get(entry.run_id)) and is_comparable(result.metrics.get(each)):
                trail.add(entry.run_id, result.ended_at, result.metrics[each], accepted=entry.run_id in accepted)
        if place == len(past) - REPLAYED_RUNS:
            # A run that gates other metrics than usual must not make the gate forget the usual ones.
            settle(blobs, name, entry, memories | {each: Memory.of(trail.tracker) for each, trail in trails.items()})
    return trails, results
