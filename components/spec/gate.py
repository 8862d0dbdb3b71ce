"""The spec's `gate` and `alerts` sections."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from components.history.metrics import METRICS, is_known, metric
from components.spec.base import AnyCase, OneOrMany, SecretReference, Section
from components.text import near_match


def _known_metric(name: str) -> str:
    if not is_known(name):
        raise ValueError(f"{name} is not a metric.{near_match(name, METRICS)} The metrics are {', '.join(METRICS)}")
    return name


def _has_direction(name: str) -> str:
    if metric(name).lower_is_better is None:
        raise ValueError(f"neither more nor less {name} is better. Give it gate.min and gate.max instead")
    return name


def _known_metrics(limits: dict[str, float]) -> dict[str, float]:
    return {_known_metric(name.strip().lower()): limit for name, limit in limits.items()}


FixedLimits = Annotated[dict[str, float], AfterValidator(_known_metrics)]
ComparedMetric = Annotated[str, AnyCase, AfterValidator(_known_metric), AfterValidator(_has_direction)]


class Gate(Section):
    min: FixedLimits = Field(default_factory=dict)
    """The lowest value that passes, for each metric named."""
    max: FixedLimits = Field(default_factory=dict)
    """The highest value that passes, for each metric named."""
    history: Annotated[tuple[ComparedMetric, ...], OneOrMany] | None = None
    """The metrics to compare with earlier runs; `[]` for none. By default `step_time_s`, if the workload has steps."""
    tolerance: Annotated[float, Field(ge=0, lt=1)] = 0.01
    """A change smaller than this fraction of the baseline never starts a regression, however steady the history."""
    min_runs: Annotated[int, Field(ge=3, le=40)] = 5
    """How many comparable runs must exist before a run is compared with them."""

    @model_validator(mode="after")
    def _limits_leave_room(self) -> Self:
        for name, limit in self.min.items():
            if metric(name).unit == "%" and limit > 1:
                raise ValueError(f"gate.min.{name} is {limit:g}, but {name} is a fraction. Write {limit / 100:g}")
        for name in self.min.keys() & self.max.keys():
            if self.min[name] > self.max[name]:
                raise ValueError(f"gate.min.{name} is above gate.max.{name}, so no run could pass. Swap them")
        return self


class Alerts(Section):
    webhook: SecretReference | None = None
    """The secret that holds a Slack-compatible URL, called when the outcome changes or the baseline starts afresh."""
