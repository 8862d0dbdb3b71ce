"""Where a run's time went. Each moment from launch to end is given to exactly one part, so the parts add up."""

import math
from collections.abc import Iterator, Mapping, Sequence

from components.evaluation.lives import Life, gaps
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


def split_time(lives: Sequence[Life], launched_at: Mapping[int, float], end: float) -> dict[str, float]:
    """Seconds in each of PARTS, by one host's lives. Hosts move in step, so one speaks for all."""
    clock = _Clock(launched_at[0], end)
    idle = "waiting"  # What the time after a life's last work is, until the next attempt is launched.
    for index, life in enumerate(lives):
        clock.run_to(launched_at[life.attempt], idle)
        idle = "waiting" if life.started_at is None else "restart"
        clock.run_to(life.started_at or 0.0, "waiting")
        # A step counts only the last time that it is run.
        redone_from = min((later.first_step for later in lives[index + 1 :] if later.steps), default=math.inf)
        between = "restart" if any(earlier.started_at for earlier in lives[:index]) else "startup"
        for ended_at, seconds, part in sorted(_activities(life, redone_from)):
            clock.run_to(ended_at - seconds, between)
            clock.run_to(ended_at, part)
            if part in ("productive", "lost_steps"):
                between = "other"
    clock.run_to(end, "waiting" if idle == "waiting" else "other")
    return clock.parts


def tells_of_all_steps(lives: Sequence[Life], expected: Expectations, *, finished: bool) -> bool:
    """Otherwise the time of the steps that the log leaves out would pass for idle time."""
    lacks_its_end = finished and expected.speaks_records and not lives[-1].summary
    return not (lacks_its_end or any(life.lacks_first_records or life.is_recount for life in lives))


def is_written_in_bursts(lives: Sequence[Life], parts: Mapping[str, float]) -> bool:
    """Whether the lines came so close together that most of their steps' time finds no room between them."""
    # How many steps a first report stands for is only a guess.
    reports = (each for life in lives for each in zip(gaps(life.steps), life.seconds[1:], strict=True))
    claimed = sum(steps * seconds for steps, seconds in reports)
    return claimed > _SHORTEST_JUDGED_S and parts["productive"] + parts["lost_steps"] < claimed / 2


def _activities(life: Life, redone_from: float) -> Iterator[tuple[float, float, str]]:
    for span in life.spans:
        yield span.t, span.seconds, _SPAN_PARTS.get(span.phase, "other")
    # A record also stands for the steps since the one before: some programs report at intervals, and logs have gaps.
    previous = life.first_step - 1 if life.steps else 0
    for step, ended_at, seconds in zip(life.steps, life.ended_at, life.seconds, strict=True):
        yield ended_at, seconds * (step - previous), "productive" if step < redone_from else "lost_steps"
        previous = step
