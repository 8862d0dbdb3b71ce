"""Trials as the algorithms see them.

An algorithm asks for one measurement after another. Given those that are stored, it stops at the first that is missing,
and that is the next trial. So an experiment's state is a pure function of its results.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Measurement:
    """With neither metrics nor a failure, the trial was cancelled or had no machines, and says nothing."""

    run_id: str = ""
    metrics: Mapping[str, float] = field(default_factory=dict)
    failure: str | None = None  # Alike for two trials that failed in the same way.
    work: tuple[float, ...] = ()  # In one step: its tokens and its FLOPs, each 0 if it is not known.


Measure = Callable[[str], Measurement]  # From a variant's name.


class MissingTrialError(Exception):
    def __init__(self, variant: str) -> None:
        self.variant = variant


class DoesNotRunError(Exception):
    def __init__(self, variant: str, failures: list[Measurement]) -> None:
        self.variant, self.failures = variant, failures


def replaying(stored: Iterable[tuple[str, Measurement]]) -> Measure:
    waiting: dict[str, deque[Measurement]] = defaultdict(deque)
    for variant, measurement in stored:
        waiting[variant].append(measurement)

    def measure(variant: str) -> Measurement:
        if not waiting[variant]:
            raise MissingTrialError(variant)
        return waiting[variant].popleft()

    return measure


def measure_pair(measure: Measure, first: str, second: str) -> tuple[Measurement, Measurement]:
    """Two sound trials, one straight after the other. A variant that fails twice in a row does not run."""
    failures: tuple[list[Measurement], ...] = ([], [])
    while True:
        pair = []
        for variant, failed in zip((first, second), failures, strict=True):
            found = measure(variant)
            failed += [found] if found.failure else []
            if len(failed) == 2:
                raise DoesNotRunError(variant, failed)
            if not found.metrics:
                break
            failed.clear()
            pair.append(found)
        else:
            return pair[0], pair[1]
