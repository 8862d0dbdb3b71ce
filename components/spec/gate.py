"""The spec's `gate` and `alerts` sections."""

from pydantic import Field

from components.spec.base import Section


class Gate(Section):
    min: dict[str, float] = Field(default_factory=dict)
    """The lowest value that passes, for each metric named."""
    max: dict[str, float] = Field(default_factory=dict)
    """The highest value that passes, for each metric named."""


class Alerts(Section):
    pass
