"""Step `plan`: resolve the spec and open the run."""

from components.errors import BadInputError
from components.progress import Announcer
from components.steps.guard import plain_errors
from components.steps.parameters import decode, encode, spec_from_parameters
from components.store.blobs import open_blobs
from components.store.result import Stored
from components.store.runs import Run


class Claim(Stored):
    """Which pipeline run owns the folder. It tells a retried step from a second run that was given the same id."""

    engine_run_id: str


def plan(spec: str, overrides: str, site: str, run_id: str, engine_run_id: str) -> str:
    """Returns the run's folder, through which later steps find everything else."""
    with plain_errors():
        resolved = spec_from_parameters(spec, overrides, site)
        run = Run(open_blobs(resolved.results), decode(run_id) or engine_run_id)
        run.open(resolved)
        if run.settle("claim.json", Claim(engine_run_id=engine_run_id)).engine_run_id != engine_run_id:
            raise BadInputError(f"The run id {run.id} was used before. Leave run_id empty, or give a new one.")
        Announcer(run).say("plan", f"Run {run.id} of {resolved.name} is in {run.uri()}")
        return encode(run.uri())


def planned_run(spec: str, overrides: str, site: str, run_id: str, engine_run_id: str) -> Run | None:
    """The run that `plan` opened with these parameters, or None if it refused them."""
    try:
        run = Run(open_blobs(spec_from_parameters(spec, overrides, site).results), decode(run_id) or engine_run_id)
    except BadInputError:
        return None
    claim = run.read("claim.json", Claim)
    return run if claim is not None and claim.engine_run_id == engine_run_id else None
