"""The step table by step, as reports draw it."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Series:
    """Every row has one value for each of `steps`, with NaN where there is none."""

    steps: Sequence[int] = ()
    left_out: Sequence[int] = ()  # True where the step does not count toward the step time.
    loss: Sequence[float] = ()
    seconds: Sequence[float] = ()  # The slowest host's.
    host_seconds: Sequence[Sequence[float]] = ()  # One row for each host.
    own_seconds: Sequence[Sequence[float]] = ()  # One row for each host, or none: see trainer.records.Step.
