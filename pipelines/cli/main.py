"""The entry point of the `meshmark` command."""

import importlib
import sys
from typing import Annotated

import typer

from components.errors import MeshmarkError
from pipelines.cli.common import print_json
from trainer import __version__

# The modules of pipelines/cli/commands, in the order of --help.
_COMMANDS = (
    *("pipeline", "sweep", "schedule", "results", "history", "analyze"),
    *("runs", "setup", "build", "accelerators"),
)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"meshmark {__version__}")
        raise typer.Exit


def build_app() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode="markdown")

    @app.callback()
    def meshmark(
        _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
    ) -> None:
        """Does multi-host JAX training still work on your accelerators, and is it as fast as it was?"""

    for module in _COMMANDS:
        app.add_typer(importlib.import_module(f"pipelines.cli.commands.{module}").commands)
    return app


def main(words: list[str] | None = None) -> None:
    try:
        build_app()(words, prog_name="meshmark")
    except MeshmarkError as error:
        print(f"meshmark: {error}", file=sys.stderr)
        if "--json" in (words or sys.argv):
            print_json({"error": str(error)})
        sys.exit(error.exit_code)
