"""Step `launch`: start all hosts as one gang, and share them out among the loop's iterations."""

import time

from components.errors import MeshmarkError
from components.progress import Announcer
from components.steps.guard import step_of
from components.supervision.supervisor import Supervisor
from components.targets.base import open_target

# Every iteration is a machine of its own on Vertex, and the in-cluster backend falters on long loops.
MAX_ITERATIONS = 32


def launch(run_parameter: str) -> list[str]:
    with step_of(run_parameter, "launch") as run:
        run.raise_if_halted()
        target, hosts = open_target(run.spec), run.spec.machines.total_hosts
        Announcer(run).say("launch", f"Starting {hosts} host{'s' if hosts > 1 else ''}")
        try:
            for name in target.remove_expired(time.time()):
                print(f"Removed {name}, which an earlier run left past its deadline.")
        except MeshmarkError as error:
            print(f"Could not look for expired workloads: {error}")
        Supervisor(run, target=target).launch()
        return loop_items(hosts, run_parameter)


def loop_items(hosts: int, run_parameter: str) -> list[str]:
    """`host 3 of RUN`, or `hosts 8-15 of RUN` where there are more hosts than iterations.

    The run is part of the item because kfp.local replaces every upstream output that enters a loop with the item.
    """
    size = -(-hosts // MAX_ITERATIONS)
    ranges = ((first, min(first + size, hosts) - 1) for first in range(0, hosts, size))
    names = (f"host {first}" if first == last else f"hosts {first}-{last}" for first, last in ranges)
    return [f"{name} of {run_parameter}" for name in names]


def parse_item(item: str) -> tuple[range, str]:
    """The hosts, and the run's parameter."""
    _, numbers, _, run_parameter = item.split(" ", 3)
    first, _, last = numbers.partition("-")
    return range(int(first), int(last or first) + 1), run_parameter
