"""Ending a run from outside its pipeline, or after it: clean-up, `cancel` and `gc`."""

import sys
import time
from contextlib import suppress

from components.core.blobs.base import StoreError
from components.core.errors import MeshmarkError, UnavailableError
from components.core.outcome import Outcome
from components.images.host_image import cancel_build
from components.run.finalize import finalize
from components.run.gangs import expiry, make_gang
from components.run.supervisor import Supervisor
from components.spec.base import format_duration
from components.store.attempts import Attempt, Mark, Start, started_attempts
from components.store.experiment import Experiment, driven_as, experiment_of, latest_deadline, latest_run
from components.store.ledger import Ledger
from components.store.result import Result
from components.store.run import Run
from components.targets.base import GangState, HostState
from components.targets.registry import open_target

# How long building and checking may take before a run that never launched is taken for abandoned.
_BEFORE_LAUNCH_S = 24 * 3600.0


def close_run(run: Run, outcome: Outcome, reason: str) -> Result:
    """Stops whatever the run has running, and stores its result. An earlier result or reason stands.

    If the target cannot be reached, the result is stored all the same, and the run stays open for `gc` to try again.
    """
    supervisor = Supervisor(run)
    try:
        if run.is_closed():
            return finalize(run)
        run.halt(outcome, reason)
    except StoreError:
        abandon_gangs(run)
        raise
    try:
        supervisor.follow(take_over=True)
        cancel_build(run)
        if confirmation := experiment_of(run):
            if not stop_trials(confirmation, outcome, reason):
                raise UnavailableError(f"A trial of {confirmation.id} could not be stopped.")
            confirmation.mark_closed()
    except StoreError:
        _abandon_trial(run)
        raise
    except MeshmarkError as error:
        warning = f"Something of this run may still be running, until its deadline or `meshmark gc`: {error}"
        print(warning, file=sys.stderr)
        return finalize(run, unstopped=warning)
    return finalize(run)


def stop_trials(experiment: Experiment, outcome: Outcome, reason: str) -> bool:
    """For an experiment that is halted, and so starts no more. False if a trial stays open, for `gc` to try again."""
    if trial := experiment.last_trial():
        close_run(trial, outcome, reason)
    return trial is None or trial.is_closed()


def abandon_gangs(ledger: Ledger) -> None:
    """Deletes the hosts at once, without their logs."""
    _abandon_trial(ledger)
    if isinstance(ledger, Run):
        Supervisor(ledger).abandon()


def _abandon_trial(ledger: Ledger) -> None:
    with suppress(StoreError):
        latest_run(ledger)
    experiment = Experiment.confirming(ledger) if isinstance(ledger, Run) else ledger
    if isinstance(experiment, Experiment) and experiment.seen_trial:
        Supervisor(experiment.seen_trial).abandon()


def note_idle_hosts(ledger: Ledger) -> None:
    """Before an abandoned run is closed: the time since its last host ended is neither wall time nor cost."""
    with suppress(MeshmarkError):  # Hosts that cannot be seen may still run.
        run = latest_run(ledger)
        for attempt, start in started_attempts(run) if run else ():
            if attempt.end() is None and (ended_at := _hosts_ended_at(attempt, start)) is not None:
                attempt.enter("idle", Mark(at=ended_at))


def _hosts_ended_at(attempt: Attempt, start: Start) -> float | None:
    run, target, created = attempt.run, open_target(attempt.run.spec), attempt.created()
    if created and created.place and created.place != target.place().id:
        return None
    gang = make_gang(run.spec, run_id=run.id, attempt=attempt.number, image=None, expires_at=start.expires_at)
    status = target.observe(gang)
    if status.state is GangState.QUEUED or any(host.state is not HostState.ENDED for host in status.hosts):
        return None
    return max([start.at, *(host.ended_at or host.started_at or 0.0 for host in status.hosts)])


def why_abandoned(run: Ledger) -> str | None:
    """Why nothing can still be looking after this unfinished run or experiment, if that is certain."""
    if run.blobs.read(run.name("result.json")) is not None:
        return "Its result was stored, but its clean-up did not finish."
    if halt := run.halted():
        return halt.reason
    opening = driven_as(run).opening
    if opening.owner is not None and opening.owner.is_gone():
        return f"The meshmark process that ran it ({opening.owner.pid}) was killed."
    began_at = max(opening.at, (latest_run(run) or run).opening.at)
    deadline = latest_deadline(run) or expiry(run.spec, now=began_at + _BEFORE_LAUNCH_S)
    if (late := time.time() - deadline) > 0:
        return f"Its pipeline never ended it, and its deadline passed {format_duration(round(late))} ago."
    return None
