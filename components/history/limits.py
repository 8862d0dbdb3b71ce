"""The fixed limits of `gate.min` and `gate.max`."""

from collections.abc import Mapping

from components.spec.gate import Gate


def broken_limits(metrics: Mapping[str, float], gate: Gate) -> list[str]:
    """One sentence for each limit that a measured metric is outside."""
    below = [(name, "below gate.min", limit) for name, limit in gate.min.items() if metrics.get(name, limit) < limit]
    above = [(name, "above gate.max", limit) for name, limit in gate.max.items() if metrics.get(name, limit) > limit]
    return [_sentence(name, metrics[name], side, limit) for name, side, limit in below + above]


def _sentence(name: str, value: float, side: str, limit: float) -> str:
    by = f"{100 * abs(value / limit - 1):.3g}% " if limit else ""
    return f"{name} is {value:.6g}, {by}{side}.{name} of {limit:g}."
