"""Where a run's time went. Each moment from launch to end is given to exactly one part, so the parts add up."""

import heapq
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from components.measure.process_logs import ProcessLog
from components.workloads.base import Expectations
from trainer.records import Phase

PARTS = ("productive", "waiting", "startup", "compilation", "checkpointing", "lost_steps", "restart", "other")
_SPAN_PARTS: dict[str, str] = {
    Phase.COMPILE: "compilation",
    Phase.CHECKPOINT: "checkpointing",
    Phase.RESTORE: "checkpointing",
}
# On a busy machine, the lines of a shorter run can be stamped together.
_SHORTEST_JUDGED_S = 5.0


class _Clock:
    def __init__(self, start: float, end: float) -> None:
        self.parts = dict.fromkeys(PARTS, 0.0)
        self._at, self._end = start, end

    def run_to(self, moment: float, part: str) -> None:
        moment = min(max(moment, self._at), self._end)
        self.parts[part] += moment - self._at
        self._at = moment


def split_time(logs: Sequence[ProcessLog], launched_at: Mapping[int, float], end: float) -> dict[str, float]:
    """Seconds in each of PARTS, by one host's logs. Hosts move in step, so one speaks for all."""
    clock = _Clock(launched_at[0], end)
    idle = "waiting"  # What the time after a log's last work is, until the next attempt is launched.
    for index, log in enumerate(logs):
        clock.run_to(launched_at[log.attempt], idle)
        idle = "waiting" if log.started_at is None else "restart"
        clock.run_to(log.started_at or 0.0, "waiting")
        # A step counts only the last time that it is run.
        redone_from = min((later.first_step for later in logs[index + 1 :] if later.steps), default=math.inf)
        between = "restart" if any(earlier.started_at for earlier in logs[:index]) else "startup"
        for ended_at, seconds, part in heapq.merge(_spans(log), _steps(log, redone_from)):
            clock.run_to(ended_at - seconds, between)
            clock.run_to(ended_at, part)
            if part in ("productive", "lost_steps"):
                between = "other"
    clock.run_to(end, "waiting" if idle == "waiting" else "other")
    return clock.parts


def tells_of_all_steps(logs: Sequence[ProcessLog], expected: Expectations, *, finished: bool) -> bool:
    """Otherwise the time of the steps that the log leaves out would pass for idle time."""
    lacks_its_end = finished and expected.writes_records and not logs[-1].summary
    return not (lacks_its_end or any(log.lacks_first_records or log.is_recount for log in logs))


def is_written_in_bursts(logs: Sequence[ProcessLog], parts: Mapping[str, float]) -> bool:
    """Whether the lines came so close together that most of their steps' time finds no room between them."""
    # How many steps a first report stands for is only a guess.
    claimed = sum(seconds for log in logs for _, seconds, _ in islice(_steps(log, math.inf), 1, None))
    return claimed > _SHORTEST_JUDGED_S and parts["productive"] + parts["lost_steps"] < claimed / 2


def _spans(log: ProcessLog) -> list[tuple[float, float, str]]:
    return sorted((span.t, span.seconds, _SPAN_PARTS.get(span.phase, "other")) for span in log.spans)


def _steps(log: ProcessLog, redone_from: float) -> Iterator[tuple[float, float, str]]:
    # A record also stands for the steps since the one before: some programs report at intervals, and logs have gaps.
    previous = log.first_step - 1 if log.steps else 0
    for step, ended_at, seconds in zip(log.steps, log.ended_at, log.seconds, strict=True):
        took = seconds * (step - previous) if seconds == seconds else 0.0
        yield ended_at, took, "productive" if step < redone_from else "lost_steps"
        previous = step
