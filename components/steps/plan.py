"""Step `plan`: resolve the spec and open the run."""

import re
import shlex
from collections.abc import Callable
from contextlib import suppress

from components.errors import BadInputError, CancelledError, MeshmarkError, UnavailableError
from components.outcome import Outcome
from components.progress import Announcer
from components.spec.load import read_text, site_results
from components.spec.model import Spec
from components.steps.guard import plain_errors
from components.steps.parameters import decode, encode, spec_from_parameters
from components.steps.surroundings import steps_run_apart, version_mismatch
from components.store.blobs import open_blobs
from components.store.result import Stored
from components.store.runs import Run
from components.withholding import refuse_marks


class Claim(Stored):
    """Which pipeline run owns the folder. It tells a retried step from a second run that was given the same id."""

    engine_run_id: str


def plan(spec: str, overrides: str, site: str, run_id: str, engine_run_id: str) -> str:
    """Returns the run's folder, through which later steps find everything else."""
    with plain_errors():
        mismatch, submitted = version_mismatch(), _submitted(decode(spec), decode(run_id))
        opened_uri = submitted.uri() if submitted and submitted.exists() else None
        try:
            resolved = _accepted(spec, overrides, site)
        except BadInputError as error:
            reason = mismatch or str(error)
            _tell_submitter(submitted, reason)
            raise BadInputError(reason) from None
        run = Run(open_blobs(resolved.results), decode(run_id) or engine_run_id)
        if run.uri() == opened_uri:
            run.adopt(resolved)  # Opening it would bring back one that its submitter has just withdrawn.
        else:
            run.open(resolved)
        _claim(run, engine_run_id)
        if mismatch:  # Only an open run gets a result and an alert, and nobody watches a schedule's steps.
            run.halt(Outcome.UNAVAILABLE, mismatch)
            raise BadInputError(mismatch)
        Announcer(run).say("plan", f"Run {run.id} of {resolved.name} is in {run.uri()}")
        return encode(run.uri())


def _accepted(spec: str, overrides: str, site: str) -> Spec:
    resolved = spec_from_parameters(spec, overrides, site)
    refuse_marks(resolved.model_dump(mode="json", exclude_none=True))
    if not steps_run_apart():
        return resolved
    from components.steps import portable

    checks = (portable.tied_to_this_machine, portable.missing_settings, portable.never_uploaded)
    portable.refuse([problem for check in checks for problem in check(resolved)])
    return portable.with_store_access(resolved)


def _claim(run: Run, engine_run_id: str) -> None:
    if run.settle("claim.json", Claim(engine_run_id=engine_run_id)).engine_run_id != engine_run_id:
        raise BadInputError(f"The run id {run.id} was used before. Leave run_id empty, or give a new one.")
    if not run.exists():
        run.blobs.remove(run.name("claim.json"))
        raise CancelledError(f"Run {run.id} was withdrawn by the command that submitted it.")


def _submitted(spec: str, run_id: str) -> Run | None:
    """`meshmark run` opens the run itself, and gives the spec in its folder."""
    return Run.at(spec.removesuffix("/spec.json")) if spec.endswith(f"/runs/{run_id}/spec.json") else None


def _tell_submitter(run: Run | None, reason: str) -> None:
    with suppress(MeshmarkError):
        if run and run.exists() and not is_claimed(run):
            run.halt(Outcome.UNAVAILABLE, reason)


def is_claimed(run: Run) -> bool:
    """Whether a pipeline's plan step has taken the run up."""
    return run.read("claim.json", Claim) is not None


def planned_run(spec: str, overrides: str, site: str, run_id: str, engine_run_id: str) -> Run | None:
    """The run that `plan` opened with these parameters, or None if it refused them.

    A spec in a file or bucket may have changed or gone since, so the site's own store is searched too.
    """
    spec_text, name = decode(spec), decode(run_id) or engine_run_id
    places: list[Callable[[], Run | None]] = [
        lambda: _submitted(spec_text, name),
        lambda: Run(open_blobs(spec_from_parameters(spec, overrides, site).results), name),
        lambda: Run(open_blobs(site_results(decode(site), shlex.split(decode(overrides)))), name),
    ]
    for place in places:
        with suppress(BadInputError, ValueError):
            if (run := place()) and (claim := run.read("claim.json", Claim)):
                return run if claim.engine_run_id == engine_run_id else None
    if re.fullmatch(r"([a-z0-9]+://|/)\S+", spec_text.strip()) and not _submitted(spec_text, name):
        try:
            read_text(spec_text.strip())
        except BadInputError as error:
            raise UnavailableError(
                f"{error} So run {name} cannot be found. If it was started, `meshmark cancel {name}` stops it."
            ) from None
    return None
