"""`meshmark sweep`."""

import shlex
from typing import TYPE_CHECKING, Annotated, Any

import typer

from components.errors import BadInputError, MeshmarkError
from components.outcome import Outcome
from components.text import printable
from pipelines.cli import completion
from pipelines.cli.common import DryRunOption, JsonOption, SpecArgument, console, print_json
from pipelines.cli.site_notes import with_store_origin
from pipelines.cli.tables import print_table, warn

if TYPE_CHECKING:
    from components.history.sweep import SweepPoint
    from components.store.result import Result

commands = typer.Typer()
_FIGURES = ("hosts", "devices", "batch_per_device", "step_time_s", "tokens_per_s_per_device", "efficiency")


@commands.command(rich_help_panel="Run a benchmark")
def sweep(
    spec: SpecArgument,
    overrides: Annotated[
        list[str],
        typer.Argument(
            metavar="KEY=VALUE[,VALUE]...", help="Such as hardware.hosts=1,32,64.", autocompletion=completion.spec_keys
        ),
    ],
    paired: Annotated[bool, typer.Option("--zip", help="Pair the keys' values instead of combining them.")] = False,
    engine: Annotated[
        str,
        typer.Option(metavar="local|vertex|kfp", help="Where the pipelines run.", autocompletion=completion.engines),
    ] = "local",
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Show the engine's and the hosts' output.")] = False,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """Run a spec at several points, one after another, and report scaling efficiency. Exits as its worst point does."""
    from components.credentials import exposure_warnings
    from components.history.sweep import sweep_points
    from components.reports.dashboard import WORST_FIRST
    from pipelines.cli.execute import checked_engine

    on_engine = [] if checked_engine(engine) == "local" else ["--engine", engine]
    points = sweep_points(spec, overrides, paired=paired)
    for warning in dict.fromkeys(each for point in points for each in exposure_warnings(point.spec)):
        warn(warning)
    folders = [folder for point in points if (folder := getattr(point.spec.workload, "checkpoint_dir", None))]
    if len(set(folders)) < len(folders):
        warn("The points share workload.checkpoint_dir, so each resumes where the last one ended. Set it to null.")
    if dry_run:
        if as_json:
            print_json({"points": [_about(point) for point in points]})
        else:
            print("\n".join(shlex.join(["meshmark", "run", spec, *point.overrides, *on_engine]) for point in points))
        return
    ends = _run_all(points, engine, verbose)
    rows = _rows(points, ends)
    report = _store_report(points)
    outcomes = [end.outcome for end in ends]
    outcome = Outcome.CANCELLED if Outcome.CANCELLED in outcomes else min(outcomes, key=WORST_FIRST.index)
    if as_json:
        print_json({"outcome": outcome, "points": rows, "report": report})
    else:
        _print_rows(rows, report)
    raise typer.Exit(outcome.exit_code)


def _run_all(points: list["SweepPoint"], engine: str, verbose: bool) -> list["Result | MeshmarkError"]:
    """Stops early only when the user says so."""
    from components.errors import CancelledError
    from pipelines.cli.execute import execute

    ends: list[Result | MeshmarkError] = []
    for number, point in enumerate(points, start=1):
        console(stderr=True).print(f"Point {number} of {len(points)}: {point.spec.name}", style="bold")
        try:
            ends.append(execute(point.spec, engine=engine, verbose=verbose))
        except MeshmarkError as error:
            if isinstance(error, BadInputError) and not ends:
                raise
            ends.append(error)
        except KeyboardInterrupt:
            ends.append(CancelledError("Stopped by SIGINT."))
        if ends[-1].outcome is Outcome.CANCELLED:
            break
    return ends


def _about(point: "SweepPoint") -> dict[str, Any]:
    return {"name": point.spec.name, "values": point.values, "overrides": list(point.overrides)}


def _rows(points: list["SweepPoint"], ends: list["Result | MeshmarkError"]) -> list[dict[str, Any]]:
    from components.history.scaling import scaling_curves
    from components.withholding import Withholder

    curves = scaling_curves(end for end in ends if not isinstance(end, MeshmarkError))
    measured = {each.name: vars(each) for curve in curves for each in curve.points}
    rows = []
    for place, point in enumerate(points):
        row = _about(point) | {"run_id": None, "outcome": Outcome.CANCELLED, "reason": "The sweep was stopped first."}
        row["overrides"] = list(map(Withholder(point.spec).override, point.overrides))
        if place < len(ends) and isinstance(end := ends[place], MeshmarkError):
            row |= {"outcome": end.outcome, "reason": str(end)}
        elif place < len(ends):
            row |= {name: getattr(ends[place], name) for name in ("run_id", "outcome", "reason", "metrics")}
        size = {"hosts": point.spec.machines.total_hosts, "devices": point.spec.machines.total_devices}
        rows.append(row | dict.fromkeys(_FIGURES) | size | measured.get(point.spec.name, {}))
    return rows


def _store_report(points: list["SweepPoint"]) -> str | None:
    from components.history.index import POINT_MARK, benchmark_names
    from components.reports.dashboard import store_dashboard
    from components.store.blobs import open_blobs

    name = points[0].spec.name.rpartition(POINT_MARK)[0]
    try:
        blobs = open_blobs(points[0].spec.results)
        return store_dashboard(blobs, benchmark_names(blobs, name), name, warn)
    except MeshmarkError as error:  # The figures are still worth printing.
        warn(f"No report was written. {with_store_origin(str(error))}")
        return None


def _print_rows(rows: list[dict[str, Any]], report: str | None) -> None:
    from components.history.metrics import format_metric, format_number

    cells = [
        (
            " ".join(f"{key}={value}" for key, value in row["values"].items()),
            row["outcome"],
            row["devices"],
            row["step_time_s"] and format_metric("step_time_s", row["step_time_s"]),
            row["tokens_per_s_per_device"] and format_number(row["tokens_per_s_per_device"]),
            row["efficiency"] and f"{row['efficiency']:.1%}",
            row["run_id"],
        )
        for row in rows
    ]
    print_table(("Point", "Outcome", "Devices", "Step time", "Tokens/s a device", "Efficiency", "Run"), cells)
    if any(row["efficiency"] and not row["tokens_per_s_per_device"] for row in rows):
        print("Each device is taken to do the same work at every size. Set workload.tokens_per_step if it does not.")
    for row in rows:
        if row["outcome"] is not Outcome.PASSED:
            print(printable(f"{row['name']} {row['outcome']}: {row['reason'].partition(chr(10))[0]}"))
    if report:
        print(f"Report: {report}")
