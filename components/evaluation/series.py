"""A run's step-by-step figures, as reports draw them."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Series:
    """Every row has one value for each of `steps`, with NaN where there is none. A repeated step has its last value."""

    steps: Sequence[int] = ()
    warmup: Sequence[bool] = ()  # True where the step is left out of the step time.
    loss: Sequence[float] = ()
    seconds: Sequence[float] = ()  # The slowest host's.
    host_seconds: Sequence[Sequence[float]] = ()  # One row for each host.
    own_seconds: Sequence[Sequence[float]] = ()  # One row for each host: see trainer.records.Step.
