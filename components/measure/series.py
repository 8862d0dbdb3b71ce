"""A run's step-by-step figures, as reports draw them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True, kw_only=True)
class Series:
    """Every row has one value for each of `steps`, with NaN where there is none. A repeated step has its last value."""

    steps: Sequence[int] = ()
    warmup: Sequence[int] = ()  # True where the step is left out of the step time.
    loss: Sequence[float] = ()
    seconds: Sequence[float] = ()  # The slowest host's.
    host_seconds: Sequence[Sequence[float]] = ()  # One row for each host.
    own_seconds: Sequence[Sequence[float]] = ()  # One row for each host, or none: see trainer.records.Step.

    @property
    def measured(self) -> int:
        """How many steps have a time that counts."""
        return self._middle[0]

    @property
    def median(self) -> float | None:
        return self._middle[1]

    @cached_property
    def _middle(self) -> tuple[int, float | None]:
        counted = [value for value, cold in zip(self.seconds, self.warmup, strict=True) if not cold and value == value]
        counted.sort()
        count = len(counted)
        return count, (counted[(count - 1) // 2] + counted[count // 2]) / 2 if count else None
