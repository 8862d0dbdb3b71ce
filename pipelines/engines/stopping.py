"""Stopping a run whose pipeline is elsewhere: the hosts first, and then the pipeline, which frees nothing by ending."""

import sys
import time
from collections.abc import Callable
from contextlib import suppress

from components.errors import MeshmarkError, UnavailableError
from components.outcome import Outcome
from components.store.blobs import StoreError
from components.store.result import Result
from components.store.runs import Run
from components.supervision.attempts import Attempt, Start, started_attempts
from components.supervision.closing import close_run
from components.supervision.gangs import make_gang
from components.targets.base import GangState, open_target
from pipelines.engines.base import Engine, open_engine
from pipelines.engines.remote import submission_of

# How long the steps get to delete a gang that cannot be seen from here.
STEPS_PATIENCE_S = 90.0


def stop_run(run: Run, outcome: Outcome, reason: str, engine: Engine | None = None) -> Result:
    """A pipeline that meshmark did not submit is not cancelled: its steps find the halt, and end by themselves."""
    submission = None
    with suppress(StoreError):  # Even then, closing the run tries to stop its hosts.
        submission = submission_of(run)
        engine = engine or (open_engine(submission.engine, run.spec) if submission else None)
        if run.opening.owner is None and run.spec.target.kind != "local" and not run.is_closed():
            run.halt(outcome, reason)
            if problem := _why_out_of_sight(run):
                _leave_to_steps(run, problem, lambda: not (engine and submission) or _is_active(engine, submission.id))
    result = close_run(run, outcome, reason)
    if engine and submission and run.is_closed():  # Otherwise its steps are the last that may free the hosts.
        try:
            engine.cancel(submission.id)
        except MeshmarkError as error:
            print(f"No host runs, and the pipeline's steps will end by themselves. {error}", file=sys.stderr)
    return result


def why_pipeline_is_gone(run: Run) -> str | None:
    """For an unfinished run that meshmark submitted. An engine that cannot be asked is taken to be at work."""
    if (submission := submission_of(run)) is None:
        return None
    engine = open_engine(submission.engine, run.spec)
    return None if _is_active(engine, submission.id) else f"Its pipeline ended in {engine.title} without closing it."


def _standing(run: Run) -> list[tuple[Attempt, Start]]:
    return [(attempt, start) for attempt, start in started_attempts(run) if not attempt.has("gone")]


def _why_out_of_sight(run: Run) -> str | None:
    """This machine may have no access to the steps' cluster, or may be pointed at another, where deleting is no use."""
    for attempt, start in _standing(run):
        gang = make_gang(run.spec, run_id=run.id, attempt=attempt.number, image=None, expires_at=start.expires_at)
        try:
            if open_target(run.spec).observe(gang).state is GangState.ABSENT:
                return f"There is no gang {gang.name} on the target as this machine sees it."
        except MeshmarkError as error:
            return str(error)
    return None


def _is_active(engine: Engine, engine_id: str) -> bool:
    try:
        return engine.state(engine_id).may_have_steps
    except MeshmarkError:
        return True


def _leave_to_steps(run: Run, problem: str, has_steps: Callable[[], bool]) -> None:
    print("Waiting for the pipeline's steps to stop the hosts.", file=sys.stderr, flush=True)
    deadline = time.monotonic() + STEPS_PATIENCE_S
    while _standing(run):
        if not has_steps():  # Nobody else will, so let this machine try.
            return
        if time.monotonic() > deadline:
            raise UnavailableError(
                f"Run {run.id} is told to stop, but its hosts may still run. {problem} Any step that is alive deletes "
                "them at its next look. If none is, run `meshmark gc` with access to the run's cluster."
            )
        time.sleep(1)
