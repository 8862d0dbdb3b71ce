"""Commands that act on a run in the store: logs, cancel and gc."""

import time
from typing import Annotated, Any

import typer

from components.errors import BadInputError, MeshmarkError, UnavailableError
from components.outcome import Outcome
from pipelines.cli.common import (
    DryRunOption,
    JsonOption,
    ResultsOption,
    RunArgument,
    find_run,
    open_results,
    print_json,
)
from pipelines.cli.pipes import reader_has_left

commands = typer.Typer()
_PANEL = "Look after runs"


@commands.command(rich_help_panel=_PANEL)
def logs(
    run: RunArgument,
    host: Annotated[int | None, typer.Option(help="Only this host.")] = None,
    attempt: Annotated[int | None, typer.Option(help="Only this attempt, counting from 0.")] = None,
    results: ResultsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print the hosts' stored logs, also after the gang is gone."""
    from components.supervision.attempts import started_attempts
    from components.supervision.logs import stored_lines
    from components.text import printable

    found = find_run(open_results(results), run)
    attempts = [each for each, _ in started_attempts(found)]
    hosts = range(found.spec.machines.total_hosts)
    for flag, value, count in (("--host", host, len(hosts)), ("--attempt", attempt, len(attempts))):
        if value is not None and not 0 <= value < count:
            raise BadInputError(f"{flag} is {value}, but run {found.id} has {count}, counted from 0.")
    lines = (
        (each.number, number, line)
        for each in (attempts if attempt is None else [attempts[attempt]])
        for number in (hosts if host is None else [host])
        for line in stored_lines(each, number)
    )
    if as_json:
        print_json([{"attempt": a, "host": h, "time": line.time, "text": line.text} for a, h, line in lines])
        return
    for a, h, line in lines:
        labels = [f"attempt {a}"] * (attempt is None and len(attempts) > 1) + [f"host {h}"] * (host is None)
        print(f"[{', '.join(labels)}] {printable(line.text)}" if labels else printable(line.text))
        if reader_has_left():
            return


@commands.command(rich_help_panel=_PANEL)
def cancel(
    run: RunArgument, results: ResultsOption = None, dry_run: DryRunOption = False, as_json: JsonOption = False
) -> None:
    """Stop every host of a run and its pipeline, and store the outcome `cancelled`."""
    from pipelines.engines.stopping import stop_run

    found = find_run(open_results(results), run)
    result = found.result()
    if result is not None and found.is_closed():
        message = f"Run {found.id} had ended already: {result.outcome}."
    elif dry_run:
        message = f"Would stop run {found.id} on target {found.spec.target.kind}."
    else:
        result = stop_run(found, Outcome.CANCELLED, "Stopped by `meshmark cancel`.")
        state = "is stopped" if found.is_closed() else "has its result, but its hosts may still run"
        message = f"Run {found.id} {state}: {result.outcome}."
    if as_json:
        print_json(result.model_dump(mode="json") if result else {"run_id": found.id, "dry_run": True})
    else:
        print(message)
    raise typer.Exit(0 if dry_run or found.is_closed() else Outcome.UNAVAILABLE.exit_code)


@commands.command(rich_help_panel=_PANEL)
def gc(results: ResultsOption = None, dry_run: DryRunOption = False, as_json: JsonOption = False) -> None:
    """Close the runs that nothing looks after any more, and remove what they left. Live runs are not touched."""
    from components.store.runs import Run
    from components.supervision.closing import close_run, why_abandoned
    from components.targets.base import open_target
    from pipelines.engines.stopping import why_pipeline_is_gone

    report: dict[str, list[Any]] = {"closed": [], "removed": [], "running": [], "errors": []}
    for run in Run.unfinished(open_results(results)):
        try:
            if not run.exists():  # It is being opened, or was killed before it could create anything.
                continue
            if (reason := why_abandoned(run) or why_pipeline_is_gone(run)) is None:
                report["running"].append(run.id)
                continue
            if not dry_run:
                close_run(run, Outcome.CANCELLED, reason)
                if not run.is_closed():
                    raise UnavailableError("its target cannot be reached, so its hosts may still run.")
                report["removed"] += open_target(run.spec).remove_expired(time.time())
            report["closed"].append({"run_id": run.id, "reason": reason})
        except MeshmarkError as error:  # One unreachable cluster must not shield the leftovers of the others.
            report["errors"].append({"run_id": run.id, "reason": str(error)})
    if as_json:
        print_json(report)
    else:
        lines = [
            f"{'Would close' if dry_run else 'Closed'} {each['run_id']}: {each['reason']}" for each in report["closed"]
        ]
        lines += [f"Removed {name}, which was past its deadline." for name in report["removed"]]
        lines += [f"Left {run_id} running. `meshmark cancel {run_id}` stops it." for run_id in report["running"]]
        lines += [f"Could not close {each['run_id']}: {each['reason']}" for each in report["errors"]]
        print("\n".join(lines) or "Nothing is left over.")
    raise typer.Exit(Outcome.UNAVAILABLE.exit_code if report["errors"] else 0)
