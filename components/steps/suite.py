"""The steps of the suite pipeline: `run-suite`, and its exit task."""

from contextlib import suppress
from functools import partial

from pydantic import ValidationError

from components.campaigns.suites.driver import abandon_suite, close_suite, drive
from components.core.blobs.store import open_blobs
from components.core.errors import BadInputError, UnavailableError
from components.core.retry import restarting_on_error
from components.steps.claims import own_claim
from components.steps.evaluate import finalize_confirmed
from components.steps.parameters import decode
from components.steps.restart import restarting_on_signal
from components.steps.step_context import (
    Stopper,
    copy_artifact,
    plain_errors,
    stopped_with,
    why_pipeline_ended,
    workflow_of_step,
)
from components.steps.step_env import version_mismatch
from components.store.suite import Suite, SuitePlan


def run_suite(plan: str, engine_run_id: str, summary: str, report: str) -> str:
    """`summary` and `report` are the artifacts' paths. Returns the outcome."""

    def step() -> None:
        with plain_errors():
            _drive(_opened(plan, engine_run_id), "run-suite")

    restarting_on_signal(step)
    with plain_errors():
        return _finish(_opened(plan, engine_run_id), summary, report)


def end_suite(plan: str, engine_run_id: str, summary: str, report: str) -> None:
    """In-cluster KFP does not retry a step that was killed, so there this takes its place."""
    with plain_errors():
        suite = _opened(plan, engine_run_id)
        try:
            if not suite.is_closed() and (workflow := workflow_of_step()) and not workflow.terminated:
                with suppress(UnavailableError):  # Its reason is in the store.
                    _drive(suite, "end-suite")
        finally:
            close_suite(suite, *why_pipeline_ended())
        _finish(suite, summary, report)


def _drive(suite: Suite, step: str) -> None:
    with stopped_with(suite, step, Stopper(close=partial(close_suite, suite), abandon=partial(abandon_suite, suite))):
        if mismatch := version_mismatch():
            raise UnavailableError(mismatch)
        restarting_on_error(lambda: drive(suite, finalize_confirmed))


def _opened(plan_parameter: str, engine_run_id: str) -> Suite:
    """`meshmark suite run` opens the run itself, and gives the plan in its folder. A schedule gives one to copy."""
    folder, _, name = decode(plan_parameter).rpartition("/")
    if name == "plan.json":
        suite = Suite.at(folder)
    else:
        try:
            plan = SuitePlan.model_validate_json(open_blobs(folder).read(name) or b"")
        except ValidationError:
            problem = f"{folder}/{name} is gone, or is not a suite's plan. Run `meshmark suite apply` again."
            raise BadInputError(version_mismatch() or problem) from None
        suite = Suite.start(open_blobs(plan.spec.results), engine_run_id, plan)
    suite.create("claim.json", own_claim(engine_run_id))
    return suite


def _finish(suite: Suite, summary: str, report: str) -> str:
    result = suite.result() or close_suite(suite, *why_pipeline_ended())
    copy_artifact(suite, "summary.md", summary)
    copy_artifact(suite, "report.html", report)
    print(f"{result.outcome}: {result.reason}")
    return str(result.outcome)
