"""Stopping a run whose pipeline is elsewhere: the hosts first, and then the pipeline, which frees nothing by ending."""

import sys
import time
from collections.abc import Callable
from contextlib import suppress

from components.core.blobs.base import StoreError
from components.core.errors import MeshmarkError, UnavailableError
from components.core.outcome import Outcome
from components.run.gangs import make_gang
from components.run.teardown import close_run
from components.steps.claims import claim_of
from components.store.attempts import Attempt, Start, started_attempts
from components.store.experiment import driven_as, latest_run
from components.store.ledger import Ledger
from components.store.result import Result
from components.store.run import Run
from components.targets.base import GangState
from components.targets.registry import open_target
from pipelines.engines.registry import open_remote_engine
from pipelines.engines.remote import RemoteEngine
from pipelines.engines.submission import Submission, submission_of

# How long the steps get to delete a gang that cannot be seen from here.
STEPS_TIMEOUT_S = 90.0


def stop_run(run: Run, outcome: Outcome, reason: str, engine: RemoteEngine | None = None) -> Result:
    """A pipeline that meshmark did not submit is not cancelled: its steps find the halt, and end by themselves."""
    submission = None
    with suppress(StoreError):  # Even then, closing the run tries to stop its hosts.
        submission = submission_of(driven_as(run))
        engine = engine or (open_remote_engine(submission.engine, run.spec) if submission else None)
        if run.opening.owner is None and not run.spec.target.is_local and not run.is_closed():
            run.halt(outcome, reason)
            await_unreachable_hosts(latest_run(run) or run, engine, submission)
    result = close_run(run, outcome, reason)
    cancel_pipeline(run, engine, submission)
    return result


def cancel_pipeline(ledger: Ledger, engine: RemoteEngine | None, submission: Submission | None) -> None:
    """Only once it is closed. Until then, its steps are the last that may free the hosts."""
    if engine and submission and ledger.is_closed():
        try:
            engine.cancel(submission.id)
        except MeshmarkError as error:
            print(f"No host runs, and the pipeline's steps will end by themselves. {error}", file=sys.stderr)


def await_unreachable_hosts(run: Run, engine: RemoteEngine | None, submission: Submission | None) -> None:
    """For a halted run: hosts that cannot be seen from here are left to the pipeline's steps, while it has any."""
    if problem := _why_unreachable(run):
        _leave_to_steps(run, problem, lambda: not (engine and submission) or _is_active(engine, submission.id))


def engine_of(run: Ledger) -> str | None:
    """None for the local engine."""
    known = submission_of(run) or claim_of(run)
    return known.engine if known else None


def why_pipeline_is_gone(run: Ledger) -> str | None:
    """For an unfinished run. An engine that cannot be asked is taken to be at work."""
    run = driven_as(run)
    if submission := submission_of(run):
        engine, engine_id = open_remote_engine(submission.engine, run.spec), submission.id
    elif (claim := claim_of(run)) and claim.engine:
        engine, engine_id = open_remote_engine(claim.engine, run.spec), claim.engine_run_id
        if not engine.steps_know_engine_id:
            return None
    else:
        return None
    return None if _is_active(engine, engine_id) else f"Its pipeline ended in {engine.title} without closing it."


def _attempts_with_gangs(run: Run) -> list[tuple[Attempt, Start]]:
    return [(attempt, start) for attempt, start in started_attempts(run) if not attempt.has("gone")]


def _why_unreachable(run: Run) -> str | None:
    """This machine may have no access to the steps' cluster, or may be pointed at another, where deleting is no use."""
    for attempt, start in _attempts_with_gangs(run):
        gang = make_gang(run.spec, run_id=run.id, attempt=attempt.number, image=None, expires_at=start.expires_at)
        try:
            if open_target(run.spec).observe(gang).state is GangState.ABSENT:
                return f"There is no gang {gang.name} on the target as this machine sees it."
        except MeshmarkError as error:
            return str(error)
    return None


def _is_active(engine: RemoteEngine, engine_id: str) -> bool:
    try:
        return engine.state(engine_id).may_have_steps
    except MeshmarkError:
        return True


def _leave_to_steps(run: Run, problem: str, has_steps: Callable[[], bool]) -> None:
    print("Waiting for the pipeline's steps to stop the hosts.", file=sys.stderr, flush=True)
    deadline = time.monotonic() + STEPS_TIMEOUT_S
    while _attempts_with_gangs(run):
        if not has_steps():  # Nobody else will, so let this machine try.
            return
        if time.monotonic() > deadline:
            raise UnavailableError(
                f"Run {run.id} is told to stop, but its hosts may still run. {problem} Any step that is alive deletes "
                "them at its next look. If none is, run `meshmark gc` with access to the run's cluster."
            )
        time.sleep(1)
