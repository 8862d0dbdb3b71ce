"""Step `evaluate`: store the result, and fill the engine's artifacts."""

from collections.abc import Callable

from components.run.finalize import finalize
from components.steps.engine_env import owner_of_trials
from components.steps.step_context import copy_artifact, step_of
from components.store.progress import ProgressWriter
from components.store.result import Result
from components.store.run import Run


def evaluate(run_parameter: str, log_metric: Callable[[str, float], None], summary: str, report: str) -> str:
    """`summary` and `report` are the artifacts' paths. Returns the outcome."""
    with step_of(run_parameter, "evaluate") as run:
        ProgressWriter(run).say("evaluate")
        result = finalize_confirmed(run)
        for name, value in result.metrics.items():
            log_metric(name, value)
        copy_artifact(run, "summary.md", summary)
        copy_artifact(run, "report.html", report)
        print(f"{result.outcome}: {result.reason}")
        return str(result.outcome)


def finalize_confirmed(run: Run) -> Result:
    def settle(result: Result) -> Result:
        from components.campaigns.experiments.confirm import confirm  # Few runs need it.

        return confirm(run, result, owner_of_trials())

    return finalize(run, confirm=settle)
