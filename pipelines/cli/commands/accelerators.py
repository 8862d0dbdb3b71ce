"""`meshmark accelerators`."""

from typing import TYPE_CHECKING, Annotated

import typer

from components.errors import BadInputError
from pipelines.cli.common import JsonOption, console, print_json

if TYPE_CHECKING:
    from components.hardware.resolve import Hardware

commands = typer.Typer()

_COLUMNS = (
    "Name",
    "Hosts",
    "Chips/host",
    "Topology",
    "Machine type",
    "Label",
    "GiB/device",
    "TFLOP/s/device",
    "Fabric",
)


@commands.command(rich_help_panel="Prepare a site")
def accelerators(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help="Such as v5litepod-256 or h100-80gb-8.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """List the hardware that a spec can name, or show what some names mean."""
    from components.hardware.names import common_names
    from components.hardware.resolve import resolve_hardware
    from components.spec.hardware import HardwareSection

    try:
        found = [resolve_hardware(HardwareSection(accelerator=name)) for name in names or common_names()]
    except ValueError as error:
        raise BadInputError(f"{error}.") from None
    if as_json:
        print_json([hardware.to_json() for hardware in found])
        return
    from rich.table import Column, Table

    table = Table(*(Column(title, overflow="fold") for title in _COLUMNS), box=None, pad_edge=False)
    for hardware in found:
        table.add_row(*_row(hardware))
    console().print(table)


def _row(hardware: "Hardware") -> list[str]:
    cells = (
        hardware.name,
        hardware.hosts,
        hardware.chips_per_host,
        hardware.topology,
        hardware.machine_type,
        hardware.label,
        hardware.memory_per_device and hardware.memory_per_device >> 30,
        hardware.peak_flops_per_device and f"{hardware.peak_flops_per_device / 1e12:g}",
        hardware.fabric,
    )
    return ["-" if cell is None else str(cell) for cell in cells]
