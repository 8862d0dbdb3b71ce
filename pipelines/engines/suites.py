"""A suite on a remote engine: what is refused, uploaded and built first, its submission, its schedule, stopping it."""

import hashlib
import json
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from components.campaigns.suites.driver import close_suite, halt_suite
from components.campaigns.suites.images import image_key
from components.campaigns.suites.order import longest_s
from components.core.blobs.base import Blobs, StoreError
from components.core.blobs.store import open_blobs
from components.core.errors import BadInputError, MeshmarkError
from components.core.outcome import Outcome
from components.images.host_image import local_source, prepare_source
from components.spec.base import format_duration
from components.steps import remote_checks
from components.steps.parameters import encode
from components.store.experiment import latest_run
from components.store.suite import Benchmark, Suite, SuitePlan
from components.store.suite_result import SuiteResult
from pipelines.dag.compiler import pipeline_document
from pipelines.dag.yaml_file import write_suite_pipeline
from pipelines.engines.cron import Timing
from pipelines.engines.following import Submitted
from pipelines.engines.registry import open_remote_engine
from pipelines.engines.remote import SUITE_PREFIX, Job, RemoteEngine, Request, Schedule, short_name
from pipelines.engines.scheduling import frozen, replace_schedule
from pipelines.engines.stopping import await_unreachable_hosts, cancel_pipeline
from pipelines.engines.submission import build_here, builds_here, note_submission, submission_of
from trainer import __version__


def refuse_too_long(engine: RemoteEngine, plan: SuitePlan) -> None:
    """One step follows every benchmark."""
    longest = longest_s([each.spec for each in plan.benchmarks], plan.parallel)
    if longest > engine.longest_step_days * 86400:
        problem = (
            f"With every benchmark at its limits.start, limits.queue and limits.total, the suite takes "
            f"{format_duration(round(longest))}, and {engine.title} cancels a step after "
            f"{engine.longest_step_days} days. Lower those limits, let more run at once, or split the suite."
        )
        remote_checks.refuse([problem])


def submit_suite(engine: RemoteEngine, plan: SuitePlan, run_id: str) -> tuple[Suite, Submitted]:
    engine.connect()
    blobs = open_blobs(engine.spec.results)
    suite = Suite.start(blobs, run_id, _prepared(plan, partial(_for_one_run, blobs)))
    try:
        engine_id = engine.submit(_job(plan, suite.uri("plan.json")), suite.id)
        return suite, Submitted(engine, suite, note_submission(suite, engine, engine_id))
    except (MeshmarkError, KeyboardInterrupt):  # If the request got through after all, its pipeline starts nothing.
        stop_suite(suite, Outcome.CANCELLED, "Its submission failed or was interrupted.")
        raise


def stop_suite(suite: Suite, outcome: Outcome, reason: str) -> SuiteResult:
    """The hosts first, and then the pipeline."""
    engine, submission = None, None
    with suppress(StoreError):  # Even then, closing it tries to stop the hosts.
        submission = submission_of(suite)
        engine = open_remote_engine(submission.engine, suite.spec) if submission else None
        for run in halt_suite(suite, outcome, reason):
            if suite.opening.owner is None:
                await_unreachable_hosts(latest_run(run) or run, engine, submission)
    result = close_suite(suite, outcome, reason)
    cancel_pipeline(suite, engine, submission)
    return result


def preview_schedule(engine: RemoteEngine, plan: SuitePlan, timing: Timing) -> Request:
    return engine.schedule_request(_job(plan, f"{engine.spec.results}/{_stored_name(plan)}"), timing)


def apply_schedule(engine: RemoteEngine, plan: SuitePlan, timing: Timing) -> tuple[Schedule, str]:
    """With what was done to it. A paused schedule stays paused."""
    engine.connect()
    plan, blobs = _prepared(plan, _for_a_schedule), open_blobs(engine.spec.results)
    blobs.create(_stored_name(plan), plan.to_bytes())
    job = _job(plan, blobs.uri(_stored_name(plan)))
    old = [each for each in engine.schedules() if each.name == short_name(job.name)]
    wanted = (job.parameters["suite"], timing.cron, timing.zone.key)
    if [(each.suite_plan, each.cron, each.timezone) for each in old] == [wanted]:
        return old[0], "unchanged"
    add = partial(engine.add_schedule, job, timing, paused=any(each.paused for each in old))
    return replace_schedule(engine, short_name(job.name), old, add), "updated" if old else "created"


def _job(plan: SuitePlan, location: str) -> Job:
    document = pipeline_document(plan.spec, write_suite_pipeline)
    return Job(name=SUITE_PREFIX + plan.name, pipeline=document, parameters={"suite": encode(location)})


def _stored_name(plan: SuitePlan) -> str:
    """The pipeline follows from the plan and this version, so the name stands for all of a schedule but its times."""
    content = json.dumps([__version__, plan.model_dump(mode="json")], sort_keys=True)
    return f"specs/{hashlib.sha256(content.encode()).hexdigest()}.json"


def _prepared(plan: SuitePlan, prepare: Callable[[Benchmark], Benchmark]) -> SuitePlan:
    """As steps need it, which have no access to this machine's sources and builders. Each image is prepared once."""
    done: dict[str, Benchmark] = {}
    benchmarks = []
    for each in plan.benchmarks:
        like = each
        if each.spec.target.needs_image:
            key = image_key(each.spec)
            like = done[key] = done.get(key) or prepare(each)
        spec = remote_checks.with_store_access(each.spec.model_copy(update={"image": like.spec.image}))
        benchmarks.append(each.model_copy(update={"spec": spec, "image": like.image, "problem": like.problem}))
    return plan.model_copy(update={"benchmarks": benchmarks})


def _for_one_run(blobs: Blobs, benchmark: Benchmark) -> Benchmark:
    """A build that fails is that benchmark's result, and the others run."""
    if source := local_source(benchmark.spec):
        print(f"Uploading {source}", file=sys.stderr, flush=True)
    try:
        spec = prepare_source(benchmark.spec, blobs)
        return Benchmark(spec=spec, image=build_here(spec) if builds_here(spec) else None)
    except MeshmarkError as error:
        if error.outcome is not Outcome.FAILED or isinstance(error, BadInputError):
            raise
        return Benchmark(spec=benchmark.spec, problem=str(error))


def _for_a_schedule(benchmark: Benchmark) -> Benchmark:
    return Benchmark(spec=frozen(benchmark.spec))
