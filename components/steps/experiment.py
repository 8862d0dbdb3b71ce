"""The steps of the experiment pipeline: `run-trials`, and its exit task."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from components.campaigns.driver import close_experiment, drive
from components.core.errors import UnavailableError
from components.core.outcome import Outcome
from components.core.retry import restarting_on_error
from components.run.teardown import abandon_gangs
from components.steps.engine_env import owner_of_trials
from components.steps.evaluate import finalize_confirmed
from components.steps.parameters import decode
from components.steps.restart import restarting_on_signal
from components.steps.step_context import Stopper, copy_artifact, plain_errors, stopped_with, why_pipeline_ended
from components.steps.step_env import version_mismatch
from components.store.experiment import Experiment
from components.store.experiment_result import ExperimentResult
from components.store.run import Run


def run_trials(experiment_parameter: str, summary: str, report: str) -> str:
    """`summary` and `report` are the artifacts' paths. Returns `passed` if the exit code is 0, or else the verdict."""

    def step() -> None:
        with _step_of(experiment_parameter) as experiment:
            if mismatch := version_mismatch():
                raise UnavailableError(mismatch)
            restarting_on_error(lambda: drive(experiment, owner_of_trials()))

    restarting_on_signal(step)
    with plain_errors():
        experiment = Experiment.at(decode(experiment_parameter))
        result = drive(experiment, owner_of_trials())
        _finish(experiment, result, summary, report)
        return str(result.interrupted or result.verdict) if result.exit_code else str(Outcome.PASSED)


def end_experiment(experiment_parameter: str, summary: str, report: str) -> None:
    with plain_errors():
        experiment = Experiment.at(decode(experiment_parameter))
        result = experiment.result() if experiment.is_closed() else None
        _finish(experiment, result or close_experiment(experiment, *why_pipeline_ended()), summary, report)


@contextmanager
def _step_of(experiment_parameter: str) -> Iterator[Experiment]:
    with plain_errors():
        experiment = Experiment.at(decode(experiment_parameter))
        stopper = Stopper(close=partial(close_experiment, experiment), abandon=partial(abandon_gangs, experiment))
        with stopped_with(experiment, "run-trials", stopper):
            yield experiment


def _finish(experiment: Experiment, result: ExperimentResult, summary: str, report: str) -> None:
    if run_id := experiment.plan.confirms:  # It was resumed, and the run's own pipeline is gone.
        finalize_confirmed(Run(experiment.blobs, run_id))
    copy_artifact(experiment, "summary.md", summary)
    copy_artifact(experiment, "report.html", report)
    print(f"{result.verdict}: {result.reason}")
