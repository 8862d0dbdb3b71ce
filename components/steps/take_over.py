"""The exit task's work in place of steps that were lost."""

from components.core.retry import restarting_on_error
from components.steps.evaluate import finalize_confirmed
from components.steps.parameters import encode
from components.steps.step_context import step_of
from components.steps.train_host import follow_hosts
from components.store.run import Run


def follow_and_finalize(run: Run) -> None:
    with step_of(encode(run.uri()), "clean-up"):
        restarting_on_error(lambda: follow_hosts(run, range(run.spec.machines.total_hosts)))
        finalize_confirmed(run)
