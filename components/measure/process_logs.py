"""A host's stored log, read back as one log for each process that it ran."""

import itertools
import math
import statistics
from array import array
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic_core import from_json

from components.contracts.logs import LogLine
from trainer.records import FORMAT, MARK, Joined, Measured, Record, Span, Started, Step, Summary, decode

_STEP_PREFIX = f'{MARK}{FORMAT},"event":"step",'
QUOTED_LINES = 5
_SAME_WORK = 1.2  # The greatest ratio between two step times.


def _numbers() -> "array[float]":
    return array("d")


def _steps() -> "array[int]":
    return array("q")


def gaps(steps: Sequence[int]) -> list[int]:
    return [later - earlier for earlier, later in itertools.pairwise(steps)]


@dataclass
class ProcessLog:
    """One process on one host. Its steps are columns, since a large run has millions."""

    attempt: int
    started_at: float | None = None  # None if it never ran.
    knows_its_start: bool = False  # Otherwise `started_at` is only the time of its first line.
    steps: "array[int]" = field(default_factory=_steps)
    ended_at: "array[float]" = field(default_factory=_numbers)
    seconds: "array[float]" = field(default_factory=_numbers)  # NaN where a step could not be timed.
    own_seconds: "array[float]" = field(default_factory=_numbers)  # Empty unless it is the built-in trainer's.
    unsteady: "array[int]" = field(default_factory=_steps)  # The steps that the program marks as unlike the rest.
    after_pauses: "array[int]" = field(default_factory=_steps)  # Those that follow a word of a checkpoint, say.
    by_arrival: bool = False
    is_bar: bool = False
    loss: "array[float]" = field(default_factory=_numbers)  # NaN where none was reported.
    first_bad_loss: int | None = None  # The first step whose loss was not finite.
    spans: list[Span] = field(default_factory=list)
    metrics: dict[str, float] = field(default_factory=dict)
    environment: dict[str, Any] = field(default_factory=dict)
    summary: Summary | None = None
    missing: int = 0  # Records that were numbered but never arrived.
    last_number: int = -1
    lacks_first_records: bool = False
    is_recount: bool = False  # Only its step fell. As far as the target can tell, it is the same process as before.
    other_stride: int = 1  # That of the host's other logs, for a log with one report.
    tail: deque[str] = field(default_factory=lambda: deque(maxlen=QUOTED_LINES))  # Lines that are not records.

    @property
    def stride(self) -> int:
        """How many steps lie between two of the last reports."""
        if self.is_bar:  # It draws by the clock, so after more steps or fewer.
            return max(gaps(self.steps[-4:]), default=self.other_stride)
        return min(gaps(self.steps[-4:]), default=self.other_stride)

    @property
    def first_step(self) -> int:
        """The first step that the first report stands for."""
        if self.last_number >= 0:  # The trainer reports every step.
            return self.steps[0]
        stride = statistics.median_high(gaps(self.steps[:4]) or [self.other_stride])
        return min(self.steps[0], max(1, self.steps[0] - stride + 1))

    def successor(self, started_at: float, *, is_recount: bool) -> "ProcessLog":
        return ProcessLog(
            self.attempt, started_at, by_arrival=self.by_arrival, is_bar=self.is_bar, is_recount=is_recount
        )

    def without_steps(self) -> "ProcessLog":
        columns: dict[str, Any] = {"ended_at": _numbers(), "seconds": _numbers(), "loss": _numbers()}
        return replace(self, steps=_steps(), by_arrival=False, is_recount=False, **columns)

    def add(self, record: Record) -> None:
        if record.n >= 0:
            self.lacks_first_records |= self.last_number < 0 < record.n
            self.missing += record.n - self.last_number - 1
            self.last_number = record.n
        if isinstance(record, Step):
            self._add_own_step(record.step, record.t, record.seconds, record.own_seconds, record.loss)
        elif isinstance(record, Span):
            self.spans.append(record)
        elif isinstance(record, Started):
            self.started_at, self.knows_its_start = record.process_started_at, True
        elif isinstance(record, Joined):
            self.environment |= record.environment
        elif isinstance(record, Measured | Summary):
            self.metrics |= record.metrics
            self.environment |= record.environment
            self.summary = record if isinstance(record, Summary) else self.summary

    def add_next_step(self, text: str) -> bool:
        """A short cut for the usual line, the trainer's next step, at a third of the cost of decoding a record."""
        try:
            fields = from_json(text)
            step, number = fields["step"], fields["n"]
            figures = fields["t"], fields["seconds"], fields.get("own_seconds"), float(fields["loss"])
        except (ValueError, KeyError):
            return False
        if number != self.last_number + 1:
            return False
        self.last_number = number
        self._add_own_step(step, *figures)
        return True

    def _add_own_step(self, step: int, at: float, seconds: float, own: float | None, loss: float | None) -> None:
        self.add_step(step, at, seconds, loss)
        self.own_seconds.append(math.nan if own is None else own)
        if loss is not None and not math.isfinite(loss) and self.first_bad_loss is None:
            self.first_bad_loss = step

    def add_step(self, step: int, at: float, seconds: float, loss: float | None) -> None:
        self.steps.append(step)
        self.ended_at.append(at)
        self.seconds.append(seconds)
        self.loss.append(math.nan if loss is None else loss)

    def set_last_loss(self, loss: float | None) -> None:
        """The first that is given stands, except that a bar's figures may follow its count."""
        if loss is not None and (self.is_bar or math.isnan(self.loss[-1])):
            self.loss[-1] = loss

    def is_over_before(self, record: Record) -> bool:
        """Whether the record is from a later process: a queue can evict and re-admit a gang within one attempt."""
        if record.n >= 0:
            return record.n <= self.last_number
        return isinstance(record, Step) and bool(self.steps) and record.step <= self.steps[-1]


def read_trainer_logs(lines: Iterable[LogLine], attempt: int, started_at: float | None) -> list[ProcessLog]:
    """At least one log. `started_at` is the target's time for the last of them, in case that gives none."""
    logs = [log := ProcessLog(attempt)]
    for line in lines:
        log.started_at = log.started_at or line.time
        if line.text.startswith(_STEP_PREFIX) and log.add_next_step(line.text):
            continue
        if (record := decode(line.text)) is None:
            if line.text.strip():
                log.tail.append(line.text)
            continue
        if log.is_over_before(record):
            logs.append(log := log.successor(line.time, is_recount=False))
        log.add(record)
    set_start(logs, started_at)
    return logs


def set_start(logs: Sequence[ProcessLog], started_at: float | None) -> None:
    """The target's time is for the newest process, so it does not fit a log that began before an earlier one ended."""
    earlier = logs[: -len(last_process(logs))]
    first = logs[len(earlier)]
    if started_at and not first.knows_its_start and not any(x.steps and x.ended_at[-1] > started_at for x in earlier):
        first.started_at, first.knows_its_start = started_at, True


def last_process(logs: Sequence[ProcessLog]) -> Sequence[ProcessLog]:
    """The last log, with those of the same process, whose step count only fell."""
    return logs[max((index for index, log in enumerate(logs) if not log.is_recount), default=0) :]


def main_step_time(stretches: Sequence[ProcessLog], warmup_steps: int) -> float:
    """The median in the one that took longest, or 0."""
    rows = (log.seconds[warmup_steps:] for log in stretches)
    return median_time(max(rows, key=lambda row: sum(each for each in row if each == each)))


def median_time(seconds: Sequence[float]) -> float:
    return statistics.median([each for each in seconds if each == each] or [0.0])


def is_same_work(seconds: float, other_seconds: float) -> bool:
    return max(seconds, other_seconds) <= _SAME_WORK * min(seconds, other_seconds)


def share_stride(logs: Sequence[ProcessLog]) -> None:
    """Among all the logs of one host."""
    stride = next((log.stride for log in logs if len(log.steps) > 1), 1)
    for log in logs:
        log.other_stride = stride
