"""The fixed limits of `gate.min` and `gate.max`."""

from collections.abc import Mapping

from components.spec.gate import Gate
from components.store.result import Limit


def check_limits(metrics: Mapping[str, float], gate: Gate) -> list[Limit]:
    """Every metric that the gate names must be in `metrics`."""
    return [
        *(Limit(metric=m, kind="min", limit=at, value=metrics[m], kept=metrics[m] >= at) for m, at in gate.min.items()),
        *(Limit(metric=m, kind="max", limit=at, value=metrics[m], kept=metrics[m] <= at) for m, at in gate.max.items()),
    ]


def describe_limit(limit: Limit) -> str:
    by = f"{100 * abs(limit.value / limit.limit - 1):.4g}% " if limit.limit else ""
    side = "within" if limit.kept else by + ("below" if limit.kind == "min" else "above")
    return f"{limit.metric} is {limit.value:.6g}, {side} the limit gate.{limit.kind}.{limit.metric} of {limit.limit:g}."
