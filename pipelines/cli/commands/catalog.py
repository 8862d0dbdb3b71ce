"""Commands that list what is built in: presets, schema and accelerators."""

from typing import Annotated

import typer

from components.spec.editor_schema import editor_schema
from components.spec.hardware.resolve import Hardware
from pipelines.api.catalog import find_accelerators, find_presets
from pipelines.cli import completion
from pipelines.cli.options import JsonOption
from pipelines.cli.output import print_json, print_table


def presets(
    name: Annotated[
        str | None,
        typer.Argument(help="Print this preset, as a spec to start from.", autocompletion=completion.preset_names),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    found = find_presets(name)
    if as_json:
        print_json([vars(each) for each in found] if name is None else vars(found[0]))
    elif name is not None:
        print(found[0].text, end="")
    else:
        width = max(len(each.name) for each in found)
        print("\n".join(f"{each.name:<{width}}  {each.description}" for each in found))


def schema() -> None:
    """Save it as `meshmark.schema.json`. An editor that uses the YAML language server then completes and checks a spec
    or site file that starts with `# yaml-language-server: $schema=meshmark.schema.json`. The path starts from the
    file's own folder.

    The schema checks keys and types. `meshmark plan` also checks that the values fit together.
    """
    print_json(editor_schema())


def accelerators(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help="Such as v5litepod-256 or h100-80gb-8.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """With no NAME, it lists every GPU machine, and the TPU slices whose size is a power of two. An impossible size is
    refused with the nearest possible ones.

    TFLOP/s are the datasheet's for dense bfloat16, or for float16 on a T4, and are what MFU divides by. The size in a
    name counts cores for `v4`, `v5p` and `tpu7x`, which have two on each chip, and chips for `v5litepod` and `v6e`.
    """
    found = find_accelerators(names or ())
    if as_json:
        print_json([hardware.to_json() for hardware in found])
    else:
        print_table(list(_cells(found[0])), (list(_cells(hardware).values()) for hardware in found))


def _cells(hardware: Hardware) -> dict[str, object]:
    return {
        "Name": hardware.name,
        "Hosts": hardware.hosts,
        "Chips/host": hardware.chips_per_host,
        "Topology": hardware.topology,
        "Machine type": hardware.machine_type,
        "Label": hardware.label,
        "GiB/device": hardware.memory_per_device and hardware.memory_per_device >> 30,
        "TFLOP/s/device": hardware.peak_flops_per_device and f"{hardware.peak_flops_per_device / 1e12:g}",
        "Fabric": hardware.fabric,
    }
