"""Step `check-ready`."""

from components.run.readiness import await_readiness
from components.steps.step_context import step_before_training


def check_ready(run_parameter: str) -> None:
    with step_before_training(run_parameter, "check-ready") as run:
        await_readiness(run)
