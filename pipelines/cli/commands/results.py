"""Commands on the results of single runs: show, compare and accept."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from components.errors import BadInputError
from pipelines.cli import completion
from pipelines.cli.common import RUN_HELP, JsonOption, ResultsOption, RunArgument, find_run, open_results, print_json
from pipelines.cli.tables import print_table

if TYPE_CHECKING:
    from components.store.blobs import Blobs
    from components.store.result import Result

commands = typer.Typer()
_PANEL = "Read results"


class Format(StrEnum):
    TEXT = "text"
    MARKDOWN = "markdown"
    JUNIT = "junit"


@commands.command(rich_help_panel=_PANEL)
def show(
    run: RunArgument,
    form: Annotated[Format, typer.Option("--format", help="`markdown` and `junit` are for CI.")] = Format.TEXT,
    results: ResultsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a run's stored result."""
    from components.reports.junit import render_junit
    from components.reports.markdown import render_markdown
    from pipelines.cli.summary import print_summary

    if as_json and form is not Format.TEXT:
        raise BadInputError(f"--json and --format {form} are two formats. Choose one.")
    blobs = open_results(results)
    result = _result(blobs, run)
    if as_json:
        print_json(result.model_dump(mode="json"))
    elif form is Format.TEXT:
        # The store may have been moved or copied since.
        print_summary(result.model_copy(update={"report": blobs.uri(f"runs/{result.run_id}/report.html")}))
    else:
        print(render_markdown(result) if form is Format.MARKDOWN else render_junit(result), end="")


@commands.command(rich_help_panel=_PANEL)
def compare(
    a: Annotated[str, typer.Argument(metavar="A", help="The run to compare with.", autocompletion=completion.runs)],
    b: Annotated[str, typer.Argument(metavar="B", help=RUN_HELP, autocompletion=completion.runs)],
    results: ResultsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show two runs' metrics side by side, and what changed between them."""
    from components.history.metrics import format_metric
    from components.history.pair import compare_pair

    blobs = open_results(results)
    pair = compare_pair(_result(blobs, a), _result(blobs, b))
    if as_json:
        print_json(pair.model_dump(mode="json"))
        return
    rows = [
        (
            name,
            *(None if value is None else format_metric(name, value) for value in (each.a, each.b)),
            None if each.change is None else f"{each.change:+.1%}",
        )
        for name, each in pair.metrics.items()
    ]
    print_table(("Metric", pair.a, pair.b, "Change"), rows)
    print(f"\n{pair.summary}\n")
    if pair.changes:
        print_table(("What changed", pair.a, pair.b), [(each.what, each.before, each.after) for each in pair.changes])
    else:
        print("Nothing that is recorded changed between them.")


@commands.command(rich_help_panel=_PANEL)
def accept(
    run: RunArgument,
    note: Annotated[str, typer.Option(help="Why, for the record.")] = "",
    undo: Annotated[bool, typer.Option("--undo", help="Take an acceptance back.")] = False,
    results: ResultsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Accept a run's speed as the new normal: its benchmark's baseline starts again there."""
    from components.history import acceptance
    from components.history.comparison import Comparison

    blobs = open_results(results)
    result = _result(blobs, run)
    if undo:
        changed = acceptance.withdraw(blobs, result)
        message = f"Run {result.run_id} {'is no longer' if changed else 'was not'} accepted."
    else:
        changed = acceptance.accept(blobs, result, note)
        message = f"The baseline of {result.name} {'now' if changed else 'already'} starts at run {result.run_id}."
        for limit in Comparison.of(result).limits:
            if not limit.kept:
                message += f" gate.{limit.kind}.{limit.metric} still applies: change it in the spec."
    if as_json:
        print_json({"name": result.name, "run_id": result.run_id, "accepted": not undo, "changed": changed})
    else:
        print(message)


def _result(blobs: "Blobs", text: str) -> "Result":
    run = find_run(blobs, text)
    if (result := run.result()) is None:
        raise BadInputError(
            f"Run {run.id} has no result yet. `meshmark logs {run.id}` shows how far it is, "
            "and `meshmark gc` closes it if nothing runs it any more."
        )
    return result
