"""The entry point of the `meshmark` command."""

import importlib
import sys
from typing import Annotated

import typer

from components.errors import MeshmarkError, UnavailableError
from pipelines.cli.common import print_json
from pipelines.cli.help import use_plain_help
from pipelines.cli.pipes import forgiving_output
from pipelines.cli.site_notes import misnamed_site_file, with_store_origin
from pipelines.cli.tables import warn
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
        ctx: typer.Context,
        _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
    ) -> None:
        """Does multi-host JAX training still work on your accelerators, and is it as fast as it was?"""
        if warning := misnamed_site_file(ctx.obj or ()):
            warn(warning)

    for module in _COMMANDS:
        app.add_typer(importlib.import_module(f"pipelines.cli.commands.{module}").commands)
    use_plain_help(app)
    return app


def main(words: list[str] | None = None) -> None:
    typed = words or sys.argv[1:]
    with forgiving_output():
        try:
            build_app()(words, prog_name="meshmark", obj=typed)
        except MeshmarkError as error:
            chose_store = any(word.startswith(("results=", "--results")) for word in typed)
            may_be_sites = isinstance(error, UnavailableError) and not chose_store
            message = with_store_origin(str(error)) if may_be_sites else str(error)
            print(f"meshmark: {message}", file=sys.stderr)
            if "--json" in typed:
                print_json({"error": message})
            sys.exit(error.exit_code)
