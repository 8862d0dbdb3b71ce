"""`meshmark schedule`: recurring benchmarks on a remote engine."""

from typing import Annotated, Any

import typer

from components.campaigns.suites.sweep import sweep_points
from components.spec.document import NO_SPEC
from components.spec.load import load_spec
from components.spec.model import Spec
from pipelines.api import schedules
from pipelines.cli.options import (
    DryRunOption,
    EndpointOption,
    FrozenOption,
    JsonOption,
    OverridesArgument,
    RemoteEngineOption,
    SpecArgument,
    with_endpoint,
)
from pipelines.cli.output import print_json, print_table, warn
from pipelines.engines.remote import Schedule

schedule = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode="markdown")

NameArgument = Annotated[
    str, typer.Argument(metavar="NAME", help="A benchmark's name, which includes a sweep's points, or a suite's.")
]


@schedule.command()
def create(
    spec: SpecArgument,
    cron: Annotated[
        str,
        typer.Option(
            help="Minute, hour, day of the month, month and day of the week, such as `0 2 * * *` (02:00 every day), "
            "`30 4 * * mon-fri`, `0 */6 * * *` or `0 3 1,15 * sun` (the 1st, the 15th and Sundays). Refused: a date "
            "that never comes, a step longer than its field, and `*/N` in one kind of day together with the other "
            "kind, which schedulers read differently."
        ),
    ],
    engine: RemoteEngineOption,
    overrides: OverridesArgument = None,
    timezone: Annotated[
        str | None,
        typer.Option(
            help="An IANA name, such as Europe/Paris. By default UTC. KFP takes only its installation's zone, which "
            "`engine.timezone` names. There is a warning if the clocks will jump over the scheduled time."
        ),
    ] = None,
    sweep: Annotated[
        bool,
        typer.Option(
            "--sweep",
            help="One schedule for each point of KEY=VALUE,VALUE, beside the benchmark's own. Creating the sweep again "
            "deletes the points that it no longer has.",
        ),
    ] = False,
    paired: Annotated[bool, typer.Option("--zip", help="A sweep that pairs the keys' values.")] = False,
    stagger: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION", help="Start each point of a sweep this long after the one before, ended or not."
        ),
    ] = None,
    frozen: FrozenOption = False,
    endpoint: EndpointOption = None,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """Schedule a benchmark, or replace the schedule that has its name.

    A paused schedule stays paused. The new one is made before the old one is deleted, so a failed update leaves the old
    one, or says that both may exist. The new one has a new id, and does not wait for a run that the old one started.

    `--dry-run` prints the request, and needs no server and no credentials.
    """
    words = with_endpoint(overrides, endpoint)
    if sweep or paired:
        specs = [point.spec for point in sweep_points(spec, words, paired=paired)]
    else:
        specs = [load_spec(spec, words)]
    timetable = schedules.Timetable(cron=cron, timezone=timezone, stagger=stagger)
    made = schedules.create_schedules(specs, engine, timetable, warn, dry_run=dry_run, frozen=frozen)
    timing, warnings = made.timing, made.warnings
    rows = [{"name": name, **_when(at.cron, at.zone.key), "request": request} for name, at, request in made.previews]
    rows += [_row(each) | {"action": action} for each, action in made.changed]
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
    rows = [_row(each) for each in schedules.list_schedules(_site(overrides, endpoint), engine)]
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
        rows = []
        for each in schedules.change_schedules(_site(overrides, endpoint), engine, name, verb, dry_run=dry_run):
            rows.append(_row(each) | {"action": f"{verb}d"})
            if not as_json:
                print(f"Would {verb} {each.name} ({each.id})" if dry_run else f"{verb.capitalize()}d {each.name}")
        if as_json:
            print_json({"engine": engine, "dry_run": dry_run, "schedules": rows})


_add_change("pause", "Start no more runs until it is resumed. A run that is under way goes on.")
_add_change("resume", "Start runs again, but none of those that were missed.")
_add_change("delete", "Delete a schedule. Its runs and results stay.")


def _site(overrides: list[str] | None, endpoint: str | None) -> Spec:
    return load_spec(NO_SPEC, with_endpoint(overrides, endpoint))


def _when(cron: str, timezone: str) -> dict[str, Any]:
    times = schedules.next_runs(cron, timezone)
    return {"cron": cron, "timezone": timezone, "next_runs": [each.isoformat() for each in times]}


def _row(found: Schedule) -> dict[str, Any]:
    return vars(found) | _when(found.cron, found.timezone) | ({"next_runs": []} if found.paused else {})


def _idle(row: dict[str, Any]) -> str:
    return "paused" if row["paused"] else "unknown"


def _readable(time: str) -> str:
    return time[:16].replace("T", " ")
