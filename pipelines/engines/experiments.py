"""An experiment on a remote engine: what is uploaded and built first, its submission, and stopping it."""

import os
import sys
from contextlib import suppress

from components.campaigns.driver import close_experiment
from components.campaigns.experiments.planning import variant_spec
from components.core.blobs.base import Blobs, StoreError
from components.core.errors import BadInputError, MeshmarkError
from components.core.outcome import Outcome
from components.images.host_image import local_source, prepare_source
from components.spec.model import Spec
from components.steps import remote_checks
from components.steps.parameters import encode
from components.store.experiment import Experiment, Plan, Variant
from components.store.experiment_result import ExperimentResult
from pipelines.dag.compiler import pipeline_document
from pipelines.dag.yaml_file import write_experiment_pipeline
from pipelines.engines.following import Submitted
from pipelines.engines.registry import open_remote_engine
from pipelines.engines.remote import Job, RemoteEngine
from pipelines.engines.stopping import await_unreachable_hosts, cancel_pipeline
from pipelines.engines.submission import build_here, builds_here, note_submission, submission_of, validate

_MOST_PREPARED = 80


def validate_experiment(engine: RemoteEngine, plan: Plan, *, dry_run: bool) -> list[str]:
    """As `validate` does for a run."""
    old, new = (variant_spec(engine.spec, plan.variants[name]) for name in (plan.old, plan.new))
    missing = [
        each for spec in (old, new) for each in validate(spec, open_remote_engine(engine.name, spec), dry_run=dry_run)
    ]
    if len(plan.variants) > _MOST_PREPARED and (local_source(new) or builds_here(new)):
        raise BadInputError(
            f"The steps cannot fetch or build these {len(plan.variants)} commits, and "
            f"at most {_MOST_PREPARED} are prepared here first. "
            "Give a narrower range; or a git URL with image.builder=cloud-build; or use --engine local."
        )
    return list(dict.fromkeys(missing))


def prepare_experiment(engine: RemoteEngine, plan: Plan, blobs: Blobs) -> tuple[Spec, Plan]:
    """The spec and the plan as steps need them, which have no access to this machine's sources and builders."""
    validate_experiment(engine, plan, dry_run=False)
    engine.connect()
    variants = {
        name: _prepared(each, variant_spec(engine.spec, each), blobs, plan) for name, each in plan.variants.items()
    }
    return remote_checks.with_store_access(engine.spec), plan.model_copy(update={"variants": variants, "folder": None})


def _prepared(variant: Variant, spec: Spec, blobs: Blobs, plan: Plan) -> Variant:
    changes: dict[str, object] = {}
    if variant.spec is not None:
        changes["spec"] = remote_checks.with_store_access(spec).model_dump(mode="json", exclude_none=True)
    try:
        if source := local_source(spec):
            print(" at ".join(filter(None, [f"Uploading {source}", spec.image.revision])), file=sys.stderr, flush=True)
            spec = prepare_source(spec, blobs)
            changes["upload"] = spec.image.source
        if builds_here(spec):
            changes["image"] = build_here(spec)
    except MeshmarkError as error:
        if error.outcome is not Outcome.FAILED or (plan.kind == "ab" and isinstance(error, BadInputError)):
            raise
        changes["problem"] = str(error)
    return variant.model_copy(update=changes)


def submit_experiment(engine: RemoteEngine, experiment: Experiment) -> Submitted:
    document = pipeline_document(experiment.spec, write_experiment_pipeline)
    job = Job(name=experiment.spec.name, pipeline=document, parameters={"experiment": encode(experiment.uri())})
    # An experiment that is resumed needs a pipeline of another name.
    engine_id = engine.submit(job, f"{experiment.id}-{os.urandom(2).hex()}")
    return Submitted(engine, experiment, note_submission(experiment, engine, engine_id))


def stop_experiment(experiment: Experiment, outcome: Outcome, reason: str) -> ExperimentResult:
    """The trial's hosts first, and then the pipeline."""
    engine, submission = None, None
    with suppress(StoreError):  # Even then, closing it tries to stop the hosts.
        experiment.halt(outcome, reason)
        submission = submission_of(experiment)
        engine = open_remote_engine(submission.engine, experiment.spec) if submission else None
        if engine and (trial := experiment.last_trial()):
            await_unreachable_hosts(trial, engine, submission)
    result = close_experiment(experiment, outcome, reason)
    cancel_pipeline(experiment, engine, submission)
    return result
