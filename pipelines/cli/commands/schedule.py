"""`meshmark schedule`: recurring benchmarks on a remote engine."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from components.errors import BadInputError
from pipelines.cli.common import DryRunOption, JsonOption, OverridesArgument, SpecArgument, print_json
from pipelines.cli.engine_options import EndpointOption, RemoteEngineOption, with_endpoint
from pipelines.cli.tables import print_table, warn

if TYPE_CHECKING:
    from pipelines.engines.base import Engine, Schedule

commands = typer.Typer()
schedule = typer.Typer(no_args_is_help=True, help="Run benchmarks on a timetable, on Vertex or in-cluster KFP.")
commands.add_typer(schedule, name="schedule", rich_help_panel="Run a benchmark")

NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="A benchmark's name. It includes a sweep's points.")]


@schedule.command()
def create(
    spec: SpecArgument,
    cron: Annotated[str, typer.Option(help="Five fields, such as '0 2 * * *' for 02:00 every day.")],
    engine: RemoteEngineOption,
    overrides: OverridesArgument = None,
    timezone: Annotated[str | None, typer.Option(help="An IANA name, such as Europe/Paris. By default UTC.")] = None,
    sweep: Annotated[bool, typer.Option("--sweep", help="One schedule for each point of KEY=VALUE,VALUE.")] = False,
    paired: Annotated[bool, typer.Option("--zip", help="A sweep that pairs the keys' values.")] = False,
    stagger: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Start each point of a sweep this long after the last.")
    ] = None,
    endpoint: EndpointOption = None,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """Schedule a benchmark, or replace the schedule that has its name."""
    from components.history.sweep import sweep_points
    from components.spec.load import load_spec
    from pipelines.engines import scheduling
    from pipelines.engines.base import open_engine
    from pipelines.engines.cron import parse_timing

    words = with_endpoint(overrides, endpoint)
    if sweep or paired:
        specs = [point.spec for point in sweep_points(spec, words, paired=paired)]
    else:
        specs = [load_spec(spec, words)]
    timing = parse_timing(cron, open_engine(engine, specs[0]).timezone_for(timezone))
    timings = scheduling.staggered(timing, len(specs), stagger)
    warnings = scheduling.check(specs, engine, timings, dry_run=dry_run)
    for warning in warnings:
        warn(warning)
    if dry_run:
        rows = [
            {"name": each.name, **_when(at.cron, at.zone.key), "request": scheduling.preview(each, engine, at)}
            for each, at in zip(specs, timings, strict=True)
        ]
    else:
        rows = [_row(made) | {"action": action} for made, action in scheduling.put(specs, engine, timings)]
    if as_json:
        print_json({"engine": engine, "dry_run": dry_run, "schedules": rows, "warnings": warnings})
        return
    for row in rows:
        if dry_run:
            print_json(row["request"])
        done = "Would schedule" if dry_run else row["action"].capitalize()
        print(f"{done} {row['name']}{' (paused)' if row.get('paused') else ''}  {row.get('link', '')}".rstrip())
    times = ", ".join(map(_readable, _when(timing.cron, timing.zone.key)["next_runs"]))
    print(f"Next runs{' of the first point' if stagger else ''} ({timing.zone.key}): {times}")


@schedule.command("list")
def list_schedules(
    engine: RemoteEngineOption,
    overrides: OverridesArgument = None,
    endpoint: EndpointOption = None,
    as_json: JsonOption = False,
) -> None:
    """List meshmark's schedules, with their next three runs."""
    found = _connected(engine, overrides, endpoint).schedules()
    rows = [_row(each) for each in sorted(found, key=lambda each: each.name)]
    if as_json:
        print_json(rows)
    elif not rows:
        print("There are no schedules. `meshmark schedule create` makes one.")
    else:
        cells = (
            (row["name"], row["cron"], row["timezone"], ", ".join(map(_readable, row["next_runs"])) or _idle(row))
            for row in rows
        )
        print_table(("Name", "Cron", "Time zone", "Next runs"), cells)


def _add_change(verb: str, summary: str) -> None:
    @schedule.command(verb, help=summary)
    def change(
        name: NameArgument,
        engine: RemoteEngineOption,
        overrides: OverridesArgument = None,
        endpoint: EndpointOption = None,
        dry_run: DryRunOption = False,
        as_json: JsonOption = False,
    ) -> None:
        from pipelines.engines.scheduling import delete, find, pause, resume

        connected, rows = _connected(engine, overrides, endpoint), []
        found, act = find(connected, name), {"pause": pause, "resume": resume, "delete": delete}[verb]
        for each in found if dry_run else act(connected, found):
            rows.append(_row(each) | {"action": f"{verb}d"})
            if not as_json:
                print(f"Would {verb} {each.name} ({each.id})" if dry_run else f"{verb.capitalize()}d {each.name}")
        if as_json:
            print_json({"engine": engine, "dry_run": dry_run, "schedules": rows})


_add_change("pause", "Start no more runs until it is resumed. A run that is under way goes on.")
_add_change("resume", "Start runs again, but none of those that were missed.")
_add_change("delete", "Delete a schedule. Its runs and results stay.")


def _connected(engine: str, overrides: list[str] | None, endpoint: str | None) -> "Engine":
    from components.spec.document import NO_SPEC
    from components.spec.load import load_spec
    from pipelines.engines.base import open_engine

    opened = open_engine(engine, load_spec(NO_SPEC, with_endpoint(overrides, endpoint)))
    opened.connect()
    return opened


def _when(cron: str, timezone: str) -> dict[str, Any]:
    from datetime import UTC, datetime

    from pipelines.engines.cron import parse_timing

    try:
        times = parse_timing(cron, timezone).next_runs(datetime.now(UTC))
    except BadInputError:  # It was edited in a console.
        times = []
    return {"cron": cron, "timezone": timezone, "next_runs": [each.isoformat() for each in times]}


def _row(found: "Schedule") -> dict[str, Any]:
    return vars(found) | _when(found.cron, found.timezone) | ({"next_runs": []} if found.paused else {})


def _idle(row: dict[str, Any]) -> str:
    return "paused" if row["paused"] else "unknown"


def _readable(time: str) -> str:
    return time[:16].replace("T", " ")
