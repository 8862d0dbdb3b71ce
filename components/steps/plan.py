"""Step `plan`: resolve the spec and open the run."""

from contextlib import suppress

from components.errors import BadInputError, MeshmarkError
from components.outcome import Outcome
from components.progress import Announcer
from components.spec.model import Spec
from components.steps.guard import plain_errors
from components.steps.parameters import decode, encode, spec_from_parameters
from components.steps.surroundings import check_version, steps_run_apart
from components.store.blobs import open_blobs
from components.store.result import Stored
from components.store.runs import Run


class Claim(Stored):
    """Which pipeline run owns the folder. It tells a retried step from a second run that was given the same id."""

    engine_run_id: str


def plan(spec: str, overrides: str, site: str, run_id: str, engine_run_id: str) -> str:
    """Returns the run's folder, through which later steps find everything else."""
    with plain_errors():
        try:
            resolved = _accepted(spec, overrides, site)
        except BadInputError as error:
            _tell_submitter(decode(spec), decode(run_id), str(error))
            raise
        run = Run(open_blobs(resolved.results), decode(run_id) or engine_run_id)
        run.open(resolved)
        if run.settle("claim.json", Claim(engine_run_id=engine_run_id)).engine_run_id != engine_run_id:
            raise BadInputError(f"The run id {run.id} was used before. Leave run_id empty, or give a new one.")
        Announcer(run).say("plan", f"Run {run.id} of {resolved.name} is in {run.uri()}")
        return encode(run.uri())


def _accepted(spec: str, overrides: str, site: str) -> Spec:
    check_version()
    resolved = spec_from_parameters(spec, overrides, site)
    if not steps_run_apart():
        return resolved
    from components.steps import portable

    checks = (portable.tied_to_this_machine, portable.missing_settings, portable.never_uploaded)
    portable.refuse([problem for check in checks for problem in check(resolved)])
    return portable.with_store_access(resolved)


def _tell_submitter(spec: str, run_id: str, reason: str) -> None:
    """`meshmark run` opens the run before it submits, and learns from there why no step ever took it up."""
    if spec.endswith(f"/runs/{run_id}/spec.json"):
        with suppress(MeshmarkError):
            run = Run.at(spec.removesuffix("/spec.json"))
            if run.exists() and not is_claimed(run):
                run.halt(Outcome.UNAVAILABLE, reason)


def is_claimed(run: Run) -> bool:
    """Whether a pipeline's plan step has taken the run up."""
    return run.read("claim.json", Claim) is not None


def planned_run(spec: str, overrides: str, site: str, run_id: str, engine_run_id: str) -> Run | None:
    """The run that `plan` opened with these parameters, or None if it refused them."""
    try:
        run = Run(open_blobs(spec_from_parameters(spec, overrides, site).results), decode(run_id) or engine_run_id)
    except BadInputError:
        return None
    claim = run.read("claim.json", Claim)
    return run if claim is not None and claim.engine_run_id == engine_run_id else None
