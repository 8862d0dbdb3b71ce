"""Steps `build-image` and `check-ready`. The one that ends second starts all hosts as one gang."""

from typing import Any

from components.images.host_image import obtain_image
from components.run.gangs import remove_expired_gangs
from components.run.readiness import await_readiness
from components.run.supervisor import Supervisor
from components.steps.claims import Request
from components.steps.parameters import encode
from components.steps.plan import plan
from components.steps.step_context import step_before_training
from components.store.progress import ProgressWriter
from components.targets.base import MAX_FOLLOWERS
from components.targets.registry import open_target

_BUILT = "built"  # The command that submits a run may store the image long before the step has done its part.


def build_and_launch(**inputs: Any) -> str:
    image = build_image(run_parameter := plan(Request(**inputs), "build-image"))
    launch(run_parameter)
    return image


def check_and_launch(**inputs: Any) -> list[str]:
    check_ready(run_parameter := plan(Request(**inputs), "check-ready"))
    return launch(run_parameter)


def build_image(run_parameter: str) -> str:
    """Returns the image's digest reference, or `none`. The first one stored is what every attempt runs."""
    with step_before_training(run_parameter, "build-image") as run:
        run.raise_if_halted()
        image = run.image() or run.get_or_create("image.json", obtain_image(run))
        run.blobs.create(run.name(_BUILT), b"")
        return encode(image.ref or "none")
    return "none"


def check_ready(run_parameter: str) -> None:
    with step_before_training(run_parameter, "check-ready") as run:
        await_readiness(run)


def launch(run_parameter: str) -> list[str]:
    """Returns the loop's items. Each step stores its part before it looks for the other's, so one sees both."""
    with step_before_training(run_parameter, "launch") as run:
        run.raise_if_halted()
        hosts = run.spec.machines.total_hosts
        if run.blobs.read(run.name(_BUILT)) is not None and run.readiness():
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
