"""`meshmark suite`: a team's benchmarks from one file."""

from dataclasses import asdict
from typing import Annotated, Any

import typer

from components.campaigns.suites.order import Most
from components.core.text import counted
from components.spec.base import format_duration
from components.spec.metrics import format_number
from components.store.campaign import Variant
from pipelines.api import schedules, suites
from pipelines.api.campaigns import start_campaign
from pipelines.cli import completion
from pipelines.cli.campaign_summary import print_campaign
from pipelines.cli.display import terminal_display
from pipelines.cli.options import (
    DetachOption,
    DryRunOption,
    EndpointOption,
    EngineOption,
    FrozenOption,
    JsonOption,
    RemoteEngineOption,
    VerboseOption,
    with_endpoint,
)
from pipelines.cli.output import print_json, print_table, say, warn
from pipelines.engines.registry import LOCAL, refuse_unused_endpoint

suite = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode="markdown")

FileArgument = Annotated[str, typer.Argument(metavar="FILE", help="The suite, as a YAML or JSON file or a URI.")]
OverridesArgument = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Changes to every spec.", autocompletion=completion.spec_keys),
]


@suite.command()
def plan(
    file: FileArgument, overrides: OverridesArgument = None, engine: EngineOption = LOCAL, as_json: JsonOption = False
) -> None:
    """Check every benchmark offline, list them, and show the most that one run can cost.

    The most is reached if every benchmark runs until its `limits.total`, and so does every trial of its `gate.confirm`.
    With `--engine`, it also checks what that engine needs.
    """
    planned = suites.plan_suite(file, overrides or (), engine, dry_run=True)
    rows = [_row(each) for each in planned.plan.variants.values()]
    for warning in planned.warnings:
        warn(warning)
    if as_json:
        about = {"suite": planned.plan.name, "parallel": planned.plan.parallel, "benchmarks": rows}
        print_json(about | {"most": _most(planned), "warnings": planned.warnings})
        return
    cells = (
        (
            *(row[key] for key in ("name", "target", "hardware", "hosts")),
            *(figure if figure is None else format_number(figure) for figure in row["most"].values()),
            *(row[key] for key in ("owner", "muted_until")),
        )
        for row in rows
    )
    print_table(("Benchmark", "Target", "Hardware", "Hosts", "Host-hours", "Cost", "Owner", "Muted until"), cells)
    print(f"\n{_describe_most(planned)}")


@suite.command()
def run(
    file: FileArgument,
    overrides: OverridesArgument = None,
    engine: EngineOption = LOCAL,
    endpoint: EndpointOption = None,
    detach: DetachOption = False,
    run_id: Annotated[
        str | None, typer.Option(help="Its name in the store. Each benchmark's run adds its number to it.")
    ] = None,
    verbose: VerboseOption = False,
    as_json: JsonOption = False,
) -> None:
    """Run the suite as one pipeline, and print its digest.

    The exit code is that of the worst benchmark that is not muted: `failed`, `invalid`, `regressed`, `unavailable`, in
    that order. Ctrl-C cancels all that have not ended. `show` and `cancel` take the suite's name or its run's id.
    """
    refuse_unused_endpoint(engine, endpoint)
    planned = suites.plan_suite(file, with_endpoint(overrides, endpoint), engine, dry_run=False)
    for warning in planned.warnings:
        warn(warning)
    say(_describe_most(planned))
    with terminal_display(verbose=verbose) as display:
        started = start_campaign(planned.plan.shared_spec, planned.plan, engine, display, run_id, detach=detach)
    if not detach:
        raise typer.Exit(print_campaign(started, as_json=as_json))
    if as_json:
        print_json({"suite": planned.plan.name, "run_id": started.id, "results": started.blobs.uri(), "engine": engine})
    else:
        print(f"`meshmark show` and `cancel` take: {started.id} --results {started.blobs.uri()}")


@suite.command()
def apply(
    file: FileArgument,
    engine: RemoteEngineOption,
    overrides: OverridesArgument = None,
    cron: Annotated[str | None, typer.Option(help="As for `schedule create`. By default the file's `cron`.")] = None,
    timezone: Annotated[str | None, typer.Option(help="Likewise. By default the file's `timezone`.")] = None,
    frozen: FrozenOption = False,
    endpoint: EndpointOption = None,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """Make the suite's one schedule equal the file. If it does already, nothing changes.

    The schedule is named `suite:NAME`, and holds the specs as they are now. A paused one stays paused. `meshmark
    schedule` lists, pauses and deletes it. `--dry-run` prints the request, and needs no server and no credentials.
    """
    planned = suites.plan_suite(file, with_endpoint(overrides, endpoint), engine, dry_run=dry_run)
    applied = suites.apply_suite(planned, cron, timezone, dry_run=dry_run, frozen=frozen)
    timing, made = applied.timing, applied.schedule
    times = [] if made and made.paused else schedules.next_runs(timing.cron, timing.zone.key)
    for warning in applied.warnings:
        warn(warning)
    if as_json:
        when = {"cron": timing.cron, "timezone": timing.zone.key, "next_runs": [each.isoformat() for each in times]}
        row = when | (vars(made) | {"action": applied.action} if made else {"request": applied.request})
        about = {"suite": planned.plan.name, "engine": engine, "dry_run": dry_run}
        print_json(about | {"schedules": [row], "warnings": applied.warnings})
        return
    if made:
        print(f"{str(applied.action).capitalize()} {made.name}{' (paused)' * made.paused}  {made.link}")
    else:
        print_json(applied.request)
    print(_describe_most(planned))
    if times:
        print(f"Next runs ({timing.zone.key}): {', '.join(f'{each:%Y-%m-%d %H:%M}' for each in times)}")


def _row(benchmark: Variant) -> dict[str, Any]:
    spec = benchmark.spec
    assert spec is not None
    return {
        "name": spec.name,
        "target": spec.target.kind,
        "hardware": spec.machines.name,
        "hosts": spec.machines.total_hosts,
        "most": asdict(Most.of_benchmark(spec)),
        **benchmark.model_dump(mode="json", include={"owner", "muted_until"}),
    }


def _most(planned: suites.PlannedSuite) -> dict[str, Any]:
    parts = list(map(Most.of_benchmark, planned.plan.specs))
    unpriced = sum(each.cost is None for each in parts)
    return asdict(Most.total(parts)) | {"without_price": unpriced, "duration_s": planned.plan.longest_s}


def _describe_most(planned: suites.PlannedSuite) -> str:
    most, plan = _most(planned), planned.plan
    cost = "" if most["cost"] is None else f", at a cost of {format_number(most['cost'])}"
    unpriced = f" hardware.price_per_host_hour is not set for {counted(most['without_price'], 'benchmark')}."
    return (
        f"{plan.name} has {counted(len(plan.variants), 'benchmark')}. If all reached their limits, one run would "
        f"take {format_duration(round(plan.longest_s))} and {format_number(most['host_hours'])} host-hours{cost}."
    ) + unpriced * bool(most["without_price"])
