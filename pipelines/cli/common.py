"""Arguments and output that all commands share."""

import json
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from rich.console import Console

    from components.store.blobs import Blobs

SpecArgument = Annotated[
    str, typer.Argument(metavar="SPEC", help="A preset's name, a YAML or JSON file, a URI, or the text itself.")
]
OverridesArgument = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Changes to the spec, such as hardware.hosts=4.")
]
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="A run id, the start of one, or `latest`.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON value and nothing else.")]
DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Say what would be done, and do nothing.")]
ResultsOption = Annotated[
    str | None, typer.Option("--results", help="The results store. By default the site file's, or else .meshmark.")
]


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def console(*, stderr: bool = False) -> "Console":
    """A console that leaves users' text alone: no markup, no highlighting, and no wrapping unless on a terminal."""
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    return Console(file=stream, markup=False, highlight=False, emoji=False, width=None if stream.isatty() else 10_000)


def open_results(location: str | None) -> "Blobs":
    from components.spec.load import site_results
    from components.store.blobs import open_blobs

    return open_blobs(location or site_results())
