"""Handing a run or a campaign to a remote engine: what is refused, what is uploaded first, and what is sent."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import cast

from components.campaigns.closing import close
from components.campaigns.images import image_key
from components.core.blobs.base import Blobs, StoreError
from components.core.blobs.store import open_blobs
from components.core.errors import BadInputError, MeshmarkError
from components.images.build_monitor import TerminalMonitor
from components.images.host_image import local_source, prepare_source
from components.images.obtain import obtain_workload_image
from components.spec.load import load_spec
from components.spec.model import Spec
from components.steps import remote_checks
from components.steps.claims import SUBMISSION, Submission, is_claimed
from components.store.campaign import Campaign, Variant
from components.store.ledger import Ledger, checked_run_id
from components.store.run import Image, Run
from meshmark.results.outcome import Outcome
from pipelines.dag.compiler import missing_from_site, pipeline_document
from pipelines.dag.yaml_file import write_campaign_pipeline, write_pipeline
from pipelines.engines.base import Engine
from pipelines.engines.registry import open_remote_engine
from pipelines.engines.remote import Job, RemoteEngine, RequestBody
from pipelines.engines.starting import parameters_of, run_parameters

_MOST_PREPARED = 80
_log = logging.getLogger(__name__)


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


def validate_variants(engine: Engine, variants: Mapping[str, Variant], *, dry_run: bool) -> list[str]:
    """Commits with the same spec differ in nothing that is checked, so the last stands for all."""
    commits = [each.spec_in(engine.spec) for each in variants.values() if each.revision]
    specs = [each.spec_in(engine.spec) for each in variants.values() if each.spec or not each.revision]
    specs += commits[-1:]
    missing = [
        each for spec in specs for each in validate(spec, open_remote_engine(engine.name, spec), dry_run=dry_run)
    ]
    if len(commits) > _MOST_PREPARED and (local_source(commits[-1]) or builds_here(commits[-1])):
        raise BadInputError(
            f"The steps cannot fetch or build these {len(commits)} commits, and at most {_MOST_PREPARED} are prepared "
            "here first. Give a narrower range; or a git URL with image.builder=cloud-build; or use --engine local."
        )
    return list(dict.fromkeys(missing))


def ship(engine: Engine, variants: Mapping[str, Variant], blobs: Blobs) -> dict[str, Variant]:
    """Steps have no access to this machine's sources and builders. Each image is prepared once."""
    prepared: dict[str, dict[str, object]] = {}

    def shipped(variant: Variant) -> Variant:
        if variant.problem or not (spec := variant.spec_in(engine.spec)).target.needs_image:
            return variant
        if (key := image_key(spec)) not in prepared:
            changes = prepared[key] = {}
            try:
                if source := local_source(spec):
                    _log.info(" at ".join(filter(None, [f"Uploading {source}", spec.image.revision])))
                    changes["upload"] = (spec := prepare_source(spec, blobs)).image.source
                changes["image"] = build_here(spec) if builds_here(spec) else None
            except MeshmarkError as error:  # Among several, a build that fails is that one's result.
                is_own = error.outcome is Outcome.FAILED and (variant.revision or not isinstance(error, BadInputError))
                if not is_own or "" in variants:
                    raise
                changes["problem"] = str(error)
        return variant.model_copy(update=prepared[key])

    return {name: shipped(each) for name, each in variants.items()}


def shipped_overrides(spec: str, overrides: Sequence[str]) -> list[str]:
    """Prepares the image for a pipeline that others will start, and adds the overrides that lead its steps there."""
    given = load_spec(spec, overrides)
    remote_checks.refuse(remote_checks.local_dependencies(given) or remote_checks.missing_settings(given))
    if builds_here(uploaded := prepare_source(given, open_blobs(given.results))):
        build_here(uploaded)
    changed = [f"image.source={uploaded.image.source}", "image.revision=null"] if local_source(given) else []
    return [*overrides, *changed]


def job_for(ledger: Ledger) -> Job:
    write = write_campaign_pipeline if isinstance(ledger, Campaign) else write_pipeline
    return Job(name=ledger.spec.name, pipeline=pipeline_document(ledger.spec, write), parameters=parameters_of(ledger))


def preview(engine: RemoteEngine, run_id: str) -> tuple[RequestBody, list[str]]:
    """The request that a run would send, and warnings. It needs no server and no credentials."""
    spec, warnings = engine.spec, validate(engine.spec, engine, dry_run=True)
    parameters = run_parameters(f"{spec.results}/{Run.folder}/{checked_run_id(run_id)}", run_id)
    return engine.run_request(
        Job(name=spec.name, pipeline=pipeline_document(spec), parameters=parameters), run_id
    ), warnings


def submit(engine: RemoteEngine, ledger: Ledger, *, again: bool = False) -> Submission:
    """With `again`, in place of a pipeline that the engine turned away."""
    engine_id, resumptions = None, ledger.resumptions() if isinstance(ledger, Campaign) else 0
    name = ledger.id + f"-resumed-{resumptions}" * bool(resumptions) + "-again" * again  # Each is used once.
    try:
        if again:
            ledger.blobs.remove(ledger.name(SUBMISSION))
        engine_id = engine.submit(job_for(ledger), name)
        submission = Submission(engine=engine.name, id=engine_id, link=engine.link(engine_id))
        with suppress(StoreError):  # The pipeline is under way, and the user must hear of that above all.
            ledger.create(SUBMISSION, submission)
    except (MeshmarkError, KeyboardInterrupt) as error:
        withdraw(ledger, engine, engine_id, error)
        raise
    _log.info("%s %s is on %s: %s", ledger.noun.capitalize(), ledger.id, engine.title, submission.link)
    return submission


def withdraw(run: Ledger, engine: Engine, engine_id: str | None, error: BaseException | None = None) -> None:
    """If the request got through after all, its pipeline finds no spec, or a halt, and starts nothing."""
    ending = Outcome.CANCELLED, "Its submission failed or was interrupted."
    try:
        if isinstance(run, Campaign):  # It may have trials, and can be resumed.
            close(run, *((Outcome.UNAVAILABLE, str(error)) if isinstance(error, MeshmarkError) else ending))
        else:
            run.halt(*ending)
            if is_claimed(run):  # Its steps are at work, and close it.
                return
            run.blobs.remove(run.name())
            run.mark_closed()
    except StoreError as problem:
        _log.warning(
            f"{run.noun.capitalize()} {run.id} could not be withdrawn, and may still start on {engine.title}. "
            f"{problem} `meshmark cancel {run.id} --results {run.blobs.uri()}` stops it."
        )
    if engine_id:
        with suppress(MeshmarkError):
            cast("RemoteEngine", engine).cancel(engine_id)
