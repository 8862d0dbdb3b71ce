"""Looking after runs: their logs, stopping one, and closing those that were abandoned."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from components.campaigns.driver import close_experiment
from components.campaigns.suites.driver import close_suite
from components.core.blobs.base import Blobs, StoreError
from components.core.errors import BadInputError, MeshmarkError, UnavailableError
from components.core.logs import LogLine
from components.core.outcome import Outcome
from components.core.scratch import remove_abandoned_scratch
from components.measure.observations import Observed, read_observation
from components.run.teardown import close_run, note_idle_hosts, why_abandoned
from components.store.attempts import OUT_OF_TIME, Attempt, started_attempts
from components.store.experiment import Experiment
from components.store.logs import stored_lines, whole_log
from components.store.result import Result
from components.store.run import PRUNED, Pruned, Run
from components.store.suite import Suite
from components.targets.registry import open_target
from pipelines.engines.stopping import stop_run, why_pipeline_is_gone
from trainer.observer.host import MARK


class Logs(NamedTuple):
    attempts: int  # How many the run has.
    lines: Iterator[tuple[int, int, LogLine]]  # Each after its attempt and its host.


class Cancellation(NamedTuple):
    result: Result | None  # None in a dry run of a run that has none yet.
    had_ended: bool


@dataclass(frozen=True)
class RunNote:
    run_id: str
    reason: str


@dataclass
class Collected:
    closed: list[RunNote] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)  # Gangs that were past their deadline.
    running: list[str] = field(default_factory=list)
    errors: list[RunNote] = field(default_factory=list)


def read_logs(run: Run, *, host: int | None = None, attempt: int | None = None, observer: bool = False) -> Logs:
    if pruned := run.read(PRUNED, Pruned):
        day = datetime.fromtimestamp(pruned.at, UTC).date()
        raise BadInputError(
            f"The logs of run {run.id} were removed by `meshmark prune` on {day}. "
            f"`meshmark show {run.id}` still shows its result."
        )
    attempts = [each for each, _ in started_attempts(run)]
    hosts = range(run.spec.machines.total_hosts)
    for flag, value, count in (("--host", host, len(hosts)), ("--attempt", attempt, len(attempts))):
        if value is not None and not 0 <= value < count:
            raise BadInputError(f"{flag} is {value}, but run {run.id} has {count}, counted from 0.")
    lines = (
        (each.number, number, line)
        for each in (attempts if attempt is None else [attempts[attempt]])
        for number in (hosts if host is None else [host])
        for line in (whole_log if observer else _with_last_stacks)(each, number)
    )
    return Logs(len(attempts), lines)


def _with_last_stacks(attempt: Attempt, host: int) -> Iterator[LogLine]:
    """What the program printed, and where it was if it ran out of time."""
    yield from stored_lines(attempt, host)
    if (end := attempt.end()) and end.cause in OUT_OF_TIME:
        seen = Observed()
        for line in whole_log(attempt, host):
            if line.text.startswith(MARK) and line.time <= end.at:
                seen.see(read_observation(line.text))
        yield from (LogLine(stacks.t, text) for stacks in seen.stacks.values() for text in stacks.lines())


def cancel_run(run: Run, *, dry_run: bool = False) -> Cancellation:
    result = run.result()
    had_ended = result is not None and run.is_closed()
    if not (had_ended or dry_run):
        with suppress(StoreError):  # Stopping the hosts comes first.
            if why_abandoned(run):
                note_idle_hosts(run)
        result = stop_run(run, Outcome.CANCELLED, "Stopped by `meshmark cancel`.")
    return Cancellation(result, had_ended)


def collect_garbage(blobs: Blobs, *, dry_run: bool = False) -> Collected:
    collected = Collected()
    if not dry_run:
        remove_abandoned_scratch()
    for suite in Suite.unfinished(blobs):
        try:
            _collect_suite(suite, collected, dry_run=dry_run)
        except MeshmarkError as error:
            collected.errors.append(RunNote(suite.id, str(error)))
    for experiment in Experiment.unfinished(blobs):
        try:
            _collect_experiment(experiment, collected, dry_run=dry_run)
        except MeshmarkError as error:
            collected.errors.append(RunNote(experiment.id, str(error)))
    for run in Run.unfinished(blobs):
        try:
            if not run.exists():  # It is being opened, or was killed before it could create anything.
                continue
            if (reason := why_abandoned(run) or why_pipeline_is_gone(run)) is None:
                collected.running.append(run.id)
                continue
            if not dry_run:
                note_idle_hosts(run)
                close_run(run, Outcome.CANCELLED, reason)
                if not run.is_closed():
                    raise UnavailableError("its target cannot be reached, so its hosts may still run.")
                collected.removed += open_target(run.spec).remove_expired(time.time())
            collected.closed.append(RunNote(run.id, reason))
        except MeshmarkError as error:  # One unreachable cluster must not shield the leftovers of the others.
            collected.errors.append(RunNote(run.id, str(error)))
    return collected


def _collect_suite(suite: Suite, collected: Collected, *, dry_run: bool) -> None:
    if not suite.exists():
        return
    if (reason := why_abandoned(suite) or why_pipeline_is_gone(suite)) is None:
        collected.running.append(suite.id)
        return
    if not dry_run:
        for run in suite.open_runs():
            note_idle_hosts(run)
        close_suite(suite, Outcome.CANCELLED, reason)
    collected.closed.append(RunNote(suite.id, reason))


def _collect_experiment(experiment: Experiment, collected: Collected, *, dry_run: bool) -> None:
    """One that confirms a run is closed with that run."""
    if not experiment.exists():
        return
    if (confirms := experiment.plan.confirms) and not Run(experiment.blobs, confirms).is_closed():
        return
    reason = "Its run has ended." if confirms else why_abandoned(experiment) or why_pipeline_is_gone(experiment)
    if reason is None:
        collected.running.append(experiment.id)
        return
    if not dry_run:
        note_idle_hosts(experiment)
        close_experiment(experiment, Outcome.CANCELLED, reason)
    collected.closed.append(RunNote(experiment.id, reason))
