"""The metrics that a gate may name, and how to write them for people."""

from typing import NamedTuple


class Metric(NamedTuple):
    label: str
    lower_is_better: bool | None
    unit: str = ""  # "%" shows a fraction as a percentage.


METRICS = {
    "step_time_s": Metric("Step time", True, "s"),
    "tokens_per_s": Metric("Tokens a second", False),
    "tflops_per_device": Metric("TFLOP/s a device", False),
    "mfu": Metric("MFU", False, "%"),
    "goodput": Metric("Goodput", False, "%"),
    "first_step_s": Metric("Time to first step", True, "s"),
    "initial_loss": Metric("Initial loss", True),
    "final_loss": Metric("Final loss", True),
    "psum": Metric("All-reduce of ones", None),
    "wall_time_s": Metric("Wall time", True, "s"),
    "cost": Metric("Cost of the run", True),
    "cost_per_million_tokens": Metric("Cost of a million tokens", True),
}


def metric(name: str) -> Metric:
    """Also for a name that only a user's program or a later release knows."""
    return METRICS.get(name) or Metric(name, None)


def format_number(value: float) -> str:
    """Four significant digits, or all the whole ones."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def format_metric(name: str, value: float) -> str:
    unit = metric(name).unit
    return f"{100 * value:.3g}%" if unit == "%" else f"{format_number(value)} {unit}".rstrip()
