"""Commands that act on a run in the store: logs, cancel and gc."""

from dataclasses import asdict
from datetime import UTC, datetime
from typing import Annotated

import typer

from components.core.errors import BadInputError
from components.core.outcome import Outcome
from components.core.text import printable
from pipelines.api.experiments import cancel_experiment, experiment_result, experiment_to_cancel
from pipelines.api.results import find_run, open_results
from pipelines.api.runs import cancel_run, collect_garbage, read_logs
from pipelines.api.suites import cancel_suite, suite_named, suite_result, suite_to_cancel
from pipelines.cli.experiment_summary import print_experiment
from pipelines.cli.options import (
    DryRunOption,
    JsonOption,
    ResultsOption,
    RunArgument,
)
from pipelines.cli.output import print_json, warn
from pipelines.cli.pipes import reader_has_left
from pipelines.cli.suite_summary import print_suite


def logs(
    run: RunArgument,
    host: Annotated[int | None, typer.Option(help="Only this host.")] = None,
    attempt: Annotated[int | None, typer.Option(help="Only this attempt, counting from 0.")] = None,
    timestamps: Annotated[bool, typer.Option("--timestamps", help="Start each line with its time.")] = False,
    observer: Annotated[bool, typer.Option("--observer", help="Also print the observer's records.")] = False,
    results: ResultsOption = None,
    as_json: JsonOption = False,
) -> None:
    """A live log lags by up to 30 s. Lines are cut at 64 KiB, and secrets are hidden. They include what hosts print
    while meshmark stops them, on Kubernetes for up to 128 hosts. After a hang, each host's log ends with its stacks.
    """
    blobs = open_results(results, warn)
    if suite := suite_named(blobs, run):
        example = suite.runs[0]
        raise BadInputError(
            f"{run} is a suite. Name a benchmark or its run, such as {example.spec.name} or {example.id}."
        )
    attempts, lines = read_logs(find_run(blobs, run), host=host, attempt=attempt, observer=observer)
    if as_json:
        print_json([{"attempt": a, "host": h, "time": line.time, "text": line.text} for a, h, line in lines])
        return
    for a, h, line in lines:
        labels = [f"attempt {a}"] * (attempt is None and attempts > 1) + [f"host {h}"] * (host is None)
        time = f"{datetime.fromtimestamp(line.time, UTC):%Y-%m-%dT%H:%M:%S.%fZ} " if timestamps else ""
        print((f"[{', '.join(labels)}] " if labels else "") + time + printable(line.text))
        if reader_has_left():
            return


def cancel(
    run: RunArgument, results: ResultsOption = None, dry_run: DryRunOption = False, as_json: JsonOption = False
) -> None:
    """It works on any run, also one from a console or a schedule, and on an experiment or a suite.

    If this machine cannot see the hosts, it waits up to 90 s for the steps to delete them, and exits 4 if they have
    not. If it is pointed at another cluster than the run's, it names both and exits 4.
    """
    blobs = open_results(results, warn)
    if suite := suite_to_cancel(blobs, run):
        print_suite(suite, suite_result(suite) if dry_run else cancel_suite(suite), as_json=as_json)
        raise typer.Exit(0 if dry_run or suite.is_closed() else Outcome.UNAVAILABLE.exit_code)
    if experiment := experiment_to_cancel(blobs, run):
        print_experiment(experiment_result(experiment) if dry_run else cancel_experiment(experiment), as_json=as_json)
        raise typer.Exit(0 if dry_run or experiment.is_closed() else Outcome.UNAVAILABLE.exit_code)
    found = find_run(blobs, run)
    result, had_ended = cancel_run(found, dry_run=dry_run)
    if as_json:
        print_json(result.model_dump(mode="json") if result else {"run_id": found.id, "dry_run": True})
    elif result and had_ended:
        print(f"Run {found.id} had ended already: {result.outcome}.")
    elif result and not dry_run:
        state = "is stopped" if found.is_closed() else "has its result, but its hosts may still run"
        print(f"Run {found.id} {state}: {result.outcome}.")
    else:
        print(f"Would stop run {found.id} on target {found.spec.target.kind}.")
    raise typer.Exit(0 if dry_run or found.is_closed() else Outcome.UNAVAILABLE.exit_code)


def gc(results: ResultsOption = None, dry_run: DryRunOption = False, as_json: JsonOption = False) -> None:
    """It closes a run, as `cancelled`, only if its `meshmark run` process on this machine is gone, its pipeline has
    ended, it was halted and never finished, or its deadline has passed. It lists other unfinished runs and leaves them
    alone.

    It exits 4 if it could not close a run, as when it is pointed at another cluster than the run's.
    """
    found = collect_garbage(open_results(results, warn), dry_run=dry_run)
    if as_json:
        print_json(asdict(found))
    else:
        lines = [f"{'Would close' if dry_run else 'Closed'} {each.run_id}: {each.reason}" for each in found.closed]
        lines += [f"Removed {name}, which was past its deadline." for name in found.removed]
        lines += [f"Left {run_id} running. `meshmark cancel {run_id}` stops it." for run_id in found.running]
        lines += [f"Could not close {each.run_id}: {each.reason}" for each in found.errors]
        print("\n".join(lines) or "Nothing is left over.")
    raise typer.Exit(Outcome.UNAVAILABLE.exit_code if found.errors else 0)
