"""What `build-image` and `check-ready` each do last: start all hosts as one gang, if the other is done too."""

from components.run.gangs import remove_expired_gangs
from components.run.supervisor import Supervisor
from components.steps.build_image import is_built
from components.steps.step_context import step_before_training
from components.store.progress import ProgressWriter
from components.targets.base import MAX_FOLLOWERS
from components.targets.registry import open_target


def launch(run_parameter: str) -> list[str]:
    """Returns the loop's items. Each step stores its part before it looks for the other's, so one sees both."""
    with step_before_training(run_parameter, "launch") as run:
        run.raise_if_halted()
        hosts = run.spec.machines.total_hosts
        if is_built(run) and run.readiness():
            ProgressWriter(run).say("launch", f"Starting {hosts} host{'s' if hosts > 1 else ''}")
            remove_expired_gangs(target := open_target(run.spec))
            Supervisor(run, target=target).launch()
        return loop_items(hosts, run_parameter)
    return loop_items(1, run_parameter)  # It deletes whatever was created.


def loop_items(hosts: int, run_parameter: str) -> list[str]:
    """`host 3 of RUN`, or `hosts 8-15 of RUN` where there are more hosts than iterations.

    The run is part of the item because kfp.local replaces every upstream output that enters a loop with the item.
    """
    size = -(-hosts // MAX_FOLLOWERS)
    ranges = ((first, min(first + size, hosts) - 1) for first in range(0, hosts, size))
    names = (f"host {first}" if first == last else f"hosts {first}-{last}" for first, last in ranges)
    return [f"{name} of {run_parameter}" for name in names]


def parse_item(item: str) -> tuple[range, str]:
    """The hosts, and the run's parameter."""
    _, numbers, _, run_parameter = item.split(" ", 3)
    first, _, last = numbers.partition("-")
    return range(int(first), int(last or first) + 1), run_parameter
