"""Handing a spec to a remote engine: what is refused, what is uploaded first, and the note that finds it again."""

import sys
from contextlib import suppress

from components.core.blobs.base import StoreError
from components.core.blobs.store import open_blobs
from components.core.errors import MeshmarkError
from components.core.outcome import Outcome
from components.images.build_monitor import TerminalMonitor
from components.images.host_image import local_source, prepare_source
from components.images.obtain import obtain_workload_image
from components.spec.model import Spec
from components.steps import remote_checks
from components.steps.claims import is_claimed
from components.steps.parameters import encode
from components.store.ledger import Ledger, checked_run_id
from components.store.result import FORMAT, Stored
from components.store.run import Image, Run
from pipelines.dag.compiler import missing_from_site, pipeline_document
from pipelines.engines.remote import Job, RemoteEngine, Request

_SUBMISSION = "engine.json"


class Submission(Stored):
    format: int = FORMAT
    engine: str
    id: str  # The engine's own.
    link: str


def submission_of(run: Ledger) -> Submission | None:
    """None for a run that was started from a console, by a schedule or on the local engine."""
    return run.read(_SUBMISSION, Submission)


def note_submission(run: Ledger, engine: RemoteEngine, engine_id: str) -> Submission:
    submission = Submission(engine=engine.name, id=engine_id, link=engine.link(engine_id))
    with suppress(StoreError):  # The pipeline is under way, and the user must hear of that above all.
        run.create(_SUBMISSION, submission)
    return submission


def validate(spec: Spec, engine: RemoteEngine, *, dry_run: bool) -> list[str]:
    """Refuses a spec that cannot work. A dry run gets the missing site settings back instead, as warnings."""
    missing = [*missing_from_site(spec), *engine.missing_settings()]
    tied = remote_checks.local_dependencies(spec)
    remote_checks.refuse(tied if dry_run or spec.target.is_local else tied + missing)
    return missing


def builds_here(spec: Spec) -> bool:
    """A step's container can run no builder, so whatever Cloud Build does not build is built before submitting."""
    return spec.target.needs_image and spec.image.form != "existing" and spec.image.builder != "cloud-build"


def build_here(spec: Spec) -> Image:
    return obtain_workload_image(spec, TerminalMonitor())


def preview(engine: RemoteEngine, run_id: str) -> tuple[Request, list[str]]:
    """The request that `submit` would send, and warnings. It needs no server and no credentials."""
    spec = engine.spec
    warnings = validate(spec, engine, dry_run=True)
    return engine.run_request(_job(spec, checked_run_id(run_id)), run_id), warnings


def submit(engine: RemoteEngine, run_id: str) -> tuple[Run, Submission]:
    """Opens the run in the store, so that `cancel` and `logs` know it at once, and starts the pipeline on it."""
    spec = engine.spec
    validate(spec, engine, dry_run=False)
    engine.connect()
    run = Run.unused(open_blobs(spec.results), run_id)
    if source := local_source(spec):
        print(f"Uploading {source}", file=sys.stderr, flush=True)
    spec = remote_checks.with_store_access(prepare_source(spec, run.blobs))
    image, job = build_here(spec) if builds_here(spec) else None, _job(spec, run.id)
    engine_id = None
    try:
        run.open(spec)
    except KeyboardInterrupt:  # After an error, the folder may be another run's.
        _withdraw(run, engine, engine_id)
        raise
    try:
        if image:
            run.create("image.json", image)
        engine_id = engine.submit(job, run.id)
        submission = note_submission(run, engine, engine_id)
    except (MeshmarkError, KeyboardInterrupt):
        _withdraw(run, engine, engine_id)
        raise
    return run, submission


def _job(spec: Spec, run_id: str) -> Job:
    parameters = {"spec": encode(f"{spec.results}/runs/{run_id}/spec.json"), "run_id": encode(run_id)}
    return Job(name=spec.name, pipeline=pipeline_document(spec), parameters=parameters)


def _withdraw(run: Run, engine: RemoteEngine, engine_id: str | None) -> None:
    """If the request got through after all, its pipeline finds no spec, or a halt, and starts nothing."""
    try:
        run.halt(Outcome.CANCELLED, "Its submission failed or was interrupted.")
        if is_claimed(run):  # Its steps are at work, and close it.
            return
        run.blobs.remove(run.name())
        run.mark_closed()
    except StoreError as error:
        print(
            f"Run {run.id} could not be withdrawn, and may still start on {engine.title}. {error} "
            f"`meshmark cancel {run.id} --results {run.blobs.uri()}` stops it.",
            file=sys.stderr,
            flush=True,
        )
    if engine_id:
        with suppress(MeshmarkError):
            engine.cancel(engine_id)
