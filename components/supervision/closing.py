"""Ending a run from outside its pipeline, or after it: clean-up, `cancel` and `gc`."""

import sys
import time

from components.errors import MeshmarkError
from components.evaluation.conclude import conclude
from components.images.step import cancel_build
from components.outcome import Outcome
from components.spec.base import format_duration
from components.store.blobs import StoreError
from components.store.result import Result
from components.store.runs import Run
from components.supervision.attempts import started_attempts
from components.supervision.gangs import expiry
from components.supervision.supervisor import Supervisor

# How long building and checking may take before a run that never launched is taken for abandoned.
_BEFORE_LAUNCH_S = 24 * 3600.0


def close_run(run: Run, outcome: Outcome, reason: str) -> Result:
    """Stops whatever the run has running, and stores its result. An earlier result or reason stands.

    If the target cannot be reached, the result is stored all the same, and the run stays open for `gc` to try again.
    """
    supervisor = Supervisor(run)
    try:
        if run.is_closed():
            return conclude(run)
        run.halt(outcome, reason)
    except StoreError:
        supervisor.abandon()
        raise
    try:
        supervisor.follow(impatient=True)
        cancel_build(run)
    except StoreError:
        raise
    except MeshmarkError as error:
        warning = f"Something of this run may still be running, until its deadline or `meshmark gc`: {error}"
        print(warning, file=sys.stderr)
        return conclude(run, unstopped=warning)
    return conclude(run)


def why_abandoned(run: Run) -> str | None:
    """Why nothing can still be looking after this unfinished run, if that is certain."""
    if run.result() is not None:
        return "Its result was stored, but its clean-up did not finish."
    if halt := run.halted():
        return halt.reason
    if run.opening.owner is not None and run.opening.owner.is_gone():
        return f"The meshmark process that ran it ({run.opening.owner.pid}) was killed."
    deadlines = [start.expires_at for _, start in started_attempts(run)]
    deadline = max(deadlines, default=expiry(run.spec, now=run.opening.at + _BEFORE_LAUNCH_S))
    if (late := time.time() - deadline) > 0:
        return f"Its pipeline never ended it, and its deadline passed {format_duration(round(late))} ago."
    return None
