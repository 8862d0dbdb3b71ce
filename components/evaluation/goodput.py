"""Where a run's time went. Each moment from launch to end is given to exactly one part, so the parts add up."""

import math
from collections.abc import Iterator, Sequence

from components.evaluation.lives import Life
from trainer.records import Phase

PARTS = ("productive", "waiting", "startup", "compilation", "checkpointing", "lost_steps", "restart", "other")
_SPAN_PARTS: dict[str, str] = {
    Phase.COMPILE: "compilation",
    Phase.CHECKPOINT: "checkpointing",
    Phase.RESTORE: "checkpointing",
}


class _Clock:
    def __init__(self, start: float, end: float) -> None:
        self.parts = dict.fromkeys(PARTS, 0.0)
        self._at, self._end = start, end

    def run_to(self, moment: float, part: str) -> None:
        moment = min(max(moment, self._at), self._end)
        self.parts[part] += moment - self._at
        self._at = moment


def split_time(lives: Sequence[Life], start: float, end: float) -> dict[str, float]:
    """Seconds in each of PARTS, by one host's lives. Hosts move in step, so one speaks for all."""
    clock = _Clock(start, end)
    for index, life in enumerate(lives):
        # A step counts only the last time that it is run.
        redone_from = min((later.steps[0] for later in lives[index + 1 :] if later.steps), default=math.inf)
        readmitted = index > 0 and lives[index - 1].attempt == life.attempt
        if life.started_at is not None:
            clock.run_to(life.started_at, "waiting" if index == 0 or readmitted else "restart")
        between = "startup" if index == 0 else "restart"
        for ended_at, seconds, part in sorted(_activities(life, redone_from)):
            clock.run_to(ended_at - seconds, between)
            clock.run_to(ended_at, part)
            if part in ("productive", "lost_steps"):
                between = "other"
    clock.run_to(end, "other" if any(life.started_at or life.steps for life in lives) else "waiting")
    return clock.parts


def _activities(life: Life, redone_from: float) -> Iterator[tuple[float, float, str]]:
    for span in life.spans:
        yield span.t, span.seconds, _SPAN_PARTS.get(span.phase, "other")
    # A record also stands for the steps since the one before: some programs report at intervals, and logs have gaps.
    previous = life.steps[0] - 1 if life.steps else 0
    for step, ended_at, seconds in zip(life.steps, life.ended_at, life.seconds, strict=True):
        yield ended_at, seconds * (step - previous), "productive" if step < redone_from else "lost_steps"
        previous = step
