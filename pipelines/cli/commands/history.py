"""Commands over the runs of whole benchmarks: history and report."""

import os
import sys
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote

import typer

from components.errors import BadInputError
from pipelines.cli import completion
from pipelines.cli.common import JsonOption, ResultsOption, open_results, print_json
from pipelines.cli.tables import print_table, warn

if TYPE_CHECKING:
    from components.history.index import Entry
    from components.store.result import Result

commands = typer.Typer()
_PANEL = "Read results"
_TABLE_RUNS = 20

NameArgument = Annotated[
    str | None,
    typer.Argument(
        metavar="[NAME]",
        help="A benchmark, with the points of its sweeps. By default, all.",
        autocompletion=completion.benchmarks,
    ),
]


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSONL = "jsonl"


@commands.command(rich_help_panel=_PANEL)
def history(
    name: NameArgument = None,
    form: Annotated[Format, typer.Option("--format", help="BigQuery can load `csv` and `jsonl`.")] = Format.TABLE,
    limit: Annotated[
        int | None, typer.Option(min=1, help=f"Only the latest runs. By default all, or {_TABLE_RUNS} in a table.")
    ] = None,
    max_age: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Exit 1 if a benchmark's latest run is older, such as 2d.")
    ] = None,
    results: ResultsOption = None,
    as_json: JsonOption = False,
) -> None:
    """List past runs, oldest first."""
    from components.history.acceptance import accepted_runs
    from components.history.index import benchmark_names, entries, read_results
    from components.reports.export import export_row, write_csv, write_json_lines

    if as_json and form is not Format.TABLE:
        raise BadInputError(f"--json and --format {form} are two formats. Choose one.")
    blobs = open_results(results)
    by_name = {each: entries(blobs, each) for each in benchmark_names(blobs, name)}
    # A sweep that someone once ran by hand must not make its benchmark look stopped.
    watched = {name: by_name[name]} if name and name in by_name else by_name
    overdue = [] if max_age is None else _overdue(watched, max_age, blobs.uri())
    past = sorted(entry for each in by_name.values() for entry in each)
    chosen = past[-(limit or (_TABLE_RUNS if form is Format.TABLE and not as_json else len(past))) :]
    accepted = {run_id for each in by_name for run_id in accepted_runs(blobs, each)}
    found = read_results(blobs, (entry.run_id for entry in chosen), warn)
    if as_json:
        print_json([export_row(each, accepted) | {"metrics": each.metrics} for each in found])
    elif form is not Format.TABLE:
        write = write_csv if form is Format.CSV else write_json_lines
        write((export_row(each, accepted) for each in found), sys.stdout)
    elif past:
        print_table(("Ended (UTC)", "Name", "Run", "Outcome", "Step time", "Against baseline"), _rows(found, accepted))
        if len(chosen) < len(past):
            print(f"These are the latest {len(chosen)} of {len(past):,} runs. --limit shows more.")
    else:
        print(f"There are no runs in {blobs.uri()}. `meshmark run hello` makes one; --results names another store.")
    if overdue:
        print("\n".join(f"meshmark: {each}" for each in overdue), file=sys.stderr)
        raise typer.Exit(1)


def _rows(results: Iterator["Result"], accepted: set[str]) -> Iterator[Sequence[object]]:
    from components.history.comparison import Comparison
    from components.history.index import parse_time
    from components.history.metrics import format_metric

    for result in results:
        step_time, standing = result.metrics.get("step_time_s"), Comparison.of(result).metrics.get("step_time_s")
        yield (
            f"{parse_time(result.ended_at):%Y-%m-%d %H:%M}",
            result.name,
            result.run_id,
            result.outcome + " (drill)" * result.drill + " (accepted)" * (result.run_id in accepted),
            step_time and format_metric("step_time_s", step_time),
            f"{standing.value / standing.baseline - 1:+.1%}" if standing and standing.baseline else None,
        )


def _overdue(by_name: dict[str, list["Entry"]], max_age: str, store: str) -> list[str]:
    from components.spec.base import format_duration, parse_duration

    try:
        longest = parse_duration(max_age)
    except ValueError as error:
        raise BadInputError(f"--max-age is {max_age!r}: {error}.") from None
    problems = [] if by_name else [f"There are no runs at all in {store}."]
    for name, past in by_name.items():
        latest = max((entry.time for entry in past if not entry.is_drill), default=None)
        if latest is None:
            problems.append(f"{name} has no run other than drills.")
        elif (age := (datetime.now(UTC) - latest).total_seconds()) > longest:
            problems.append(
                f"{name} last ran {format_duration(round(age))} ago, at {latest:%Y-%m-%d %H:%M} UTC, which is more "
                f"than --max-age {max_age}. Check that its schedule still runs."
            )
    return problems


@commands.command(rich_help_panel=_PANEL)
def report(
    name: NameArgument = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The file to write. By default, one in the results store.")
    ] = None,
    results: ResultsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a dashboard of benchmarks, with their trends and scaling curves, as one HTML file."""
    from components.history.index import benchmark_names
    from components.reports.dashboard import render_dashboard, store_dashboard
    from components.store.blobs import is_remote

    blobs = open_results(results)
    if not (names := benchmark_names(blobs, name)):
        raise BadInputError(f"There are no runs in {blobs.uri()} to report on. Name another store with --results.")
    if output is None:
        location = store_dashboard(blobs, names, name, warn)
    else:
        output = output.resolve()
        runs_link = None if is_remote(blobs.uri()) else quote(os.path.relpath(blobs.uri("runs"), output.parent))
        page = render_dashboard(blobs, names, warn, runs_link)
        try:
            output.parent.mkdir(parents=True, exist_ok=True)
            output.write_text(page, encoding="utf-8")
        except OSError as error:
            raise BadInputError(f"Cannot write {output}: {error.strerror}. Give --output another file.") from None
        location = str(output)
    if as_json:
        print_json({"report": location, "benchmarks": names})
    else:
        print(location)
