"""The spec's `hardware` section."""

from typing import Annotated, Literal

from pydantic import Field

from components.spec.base import AnyCase, Count, Section

MAX_HOSTS = 16_384


class HardwareSection(Section):
    accelerator: Annotated[str, AnyCase] = "cpu"
    """`cpu`, or a name from `meshmark accelerators`."""
    hosts: Annotated[int, Field(ge=1, le=MAX_HOSTS)] | None = None
    """Hosts in each slice. Derived from the name for TPUs, and otherwise 1."""
    devices_per_host: Count | None = None
    """By default, all that the machine has; 1 for `cpu`."""
    slices: Count = 1
    """How many slices train together."""
    capacity: Annotated[Literal["on-demand", "spot", "reservation", "flex-start"], AnyCase] = "on-demand"
    """How the machines are obtained."""
    price_per_host_hour: Annotated[float, Field(gt=0)] | None = None
    """If given, the result shows what the run cost, in this price's currency."""
