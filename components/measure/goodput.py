"""Where a run's time went. Each moment from launch to end is given to exactly one part, so the parts add up."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from components.measure.passes import Process, is_buffered, totals
from components.measure.table import LeftOut
from components.workloads.base import Expectations
from trainer.records import Phase, Span

PARTS = ("productive", "waiting", "startup", "compilation", "checkpointing", "stalls", "lost_steps", "restart", "other")
_SPAN_PARTS: dict[str, str] = {
    Phase.COMPILE: "compilation",
    Phase.CHECKPOINT: "checkpointing",
    Phase.RESTORE: "checkpointing",
}
_STALL = 1.5  # A step that takes this many times the median is productive only for the median.
# On a busy machine, the lines of a shorter run can be stamped together.
_SHORTEST_JUDGED_S = 5.0


class _Clock:
    def __init__(self, start: float, end: float) -> None:
        self.parts = dict.fromkeys(PARTS, 0.0)
        self._at, self._end = start, end

    def run_to(self, moment: float, rest: str, known: Mapping[str, float] | None = None) -> None:
        """The parts that are known shrink if they do not fit, and `rest` gets what they leave."""
        room, claimed = min(max(moment, self._at), self._end) - self._at, sum((known or {}).values())
        for part, seconds in (known or {}).items():
            self.parts[part] += seconds * (room / claimed if claimed > room else 1)
        self.parts[rest] += max(0.0, room - claimed)
        self._at += room


def split_time(
    processes: Sequence[Process], launched_at: Mapping[int, float], end: float, step_time: float | None
) -> dict[str, float]:
    """Seconds in each of PARTS, by one host. Hosts move in step, so one speaks for all."""
    clock = _Clock(launched_at[0], end)
    idle = "waiting"  # What the time after a process's last work is, until the next attempt is launched.
    for index, each in enumerate(processes):
        log, at = each.log, each.steps.at
        clock.run_to(launched_at[log.attempt], idle)
        idle = "waiting" if log.started_at is None else "restart"
        clock.run_to(log.started_at or 0.0, "waiting")
        last_at = max([*at[-1:].tolist(), *(span.t for span in log.spans)], default=0.0)
        first_at = float(at[0]) if len(at) else last_at
        start = "restart" if any(earlier.log.started_at for earlier in processes[:index]) else "startup"
        head, body = (_in_steps(each, rows, step_time) for rows in (slice(1), slice(1, None)))
        clock.run_to(first_at, start, head + _in_spans(span for span in log.spans if span.t <= first_at))
        clock.run_to(last_at, "other", body + _in_spans(span for span in log.spans if span.t > first_at))
    clock.run_to(end, "waiting" if idle == "waiting" else "other")
    return clock.parts


def tells_of_all_steps(processes: Sequence[Process], expected: Expectations, *, finished: bool) -> bool:
    """Otherwise the time of the steps that the log leaves out would pass for idle time."""
    lacks_its_end = finished and expected.writes_records and not processes[-1].log.summary
    return not (lacks_its_end or any(each.log.lacks_first_records or each.falls for each in processes))


def is_written_in_bursts(processes: Sequence[Process]) -> bool:
    stepped = (each.steps for each in processes if len(each.steps.step))
    return any(totals(steps)[0] > _SHORTEST_JUDGED_S and is_buffered(steps) for steps in stepped)


def _in_spans(spans: Iterable[Span]) -> Counter[str]:
    return sum((Counter({_SPAN_PARTS.get(span.phase, "other"): span.seconds}) for span in spans), Counter())


def _in_steps(process: Process, rows: slice, step_time: float | None) -> Counter[str]:
    counts = process.steps.counts()
    counts[:1] = process.first_count
    counts, left_out = counts[rows], process.steps.left_out[rows]
    seconds = np.nan_to_num(process.steps.seconds[rows], nan=step_time or 0.0)
    excess = np.where(seconds > _STALL * (step_time or math.inf), seconds - (step_time or 0), 0) * counts
    useful, is_lost = seconds * counts - excess, left_out == LeftOut.REPEATED
    parts = {
        "productive": useful.sum(where=~is_lost),
        "lost_steps": (useful + excess).sum(where=is_lost),
        "compilation": excess.sum(where=left_out == LeftOut.WARM_UP),
        "stalls": excess.sum(where=~is_lost & (left_out != LeftOut.WARM_UP)),
    }
    return Counter({part: float(seconds) for part, seconds in parts.items()})
