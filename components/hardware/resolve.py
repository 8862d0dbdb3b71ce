"""From the spec's `hardware` section to the machines that it means."""

from dataclasses import dataclass
from typing import Any, Literal

from components.spec.hardware import HardwareSection


@dataclass(frozen=True, kw_only=True)
class Hardware:
    name: str
    platform: Literal["cpu", "gpu", "tpu"]
    hosts: int  # In one slice.
    slices: int
    chips_per_host: int  # Those that one host uses.
    devices_per_host: int  # As JAX counts them.
    topology: str | None = None
    machine_type: str | None = None
    label: str | None = None
    memory_per_device: int | None = None  # Bytes.
    peak_flops_per_device: float | None = None  # Dense, in the fastest 16-bit type.
    has_bfloat16: bool = True

    @property
    def total_hosts(self) -> int:
        return self.hosts * self.slices

    @property
    def total_devices(self) -> int:
        return self.total_hosts * self.devices_per_host

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))


def resolve_hardware(section: HardwareSection) -> Hardware:
    """Raises ValueError, naming the key, for hardware that cannot exist."""
    if section.accelerator != "cpu":
        raise ValueError(f"hardware.accelerator is {section.accelerator!r}. Allowed: cpu")
    devices = section.devices_per_host or 1
    return Hardware(
        name="cpu",
        platform="cpu",
        hosts=section.hosts or 1,
        slices=section.slices,
        chips_per_host=devices,
        devices_per_host=devices,
    )
