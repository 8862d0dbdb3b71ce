"""The benchmark pipeline's steps one after another in this process, for a trial or a suite's benchmark."""

from collections.abc import Callable

from components.core.blobs.base import StoreError
from components.core.errors import MeshmarkError
from components.run.finalize import finalize
from components.run.gangs import remove_expired_gangs
from components.run.readiness import await_readiness
from components.run.supervisor import Supervisor
from components.run.teardown import close_run
from components.spec.credentials import redactor_for
from components.store.attempts import started_attempts
from components.store.result import Result
from components.store.run import Image, Run
from components.targets.registry import open_target


def run_in_process(run: Run, image: Callable[[], Image], finish: Callable[[Run], Result] = finalize) -> Result:
    """For a run that is open. It adopts whatever an earlier process started."""
    try:
        run.raise_if_halted()
        run.get_or_create("image.json", run.image() or image())
        if not any(started_attempts(run)):  # Its own hosts may be what fills the cluster.
            await_readiness(run)
        remove_expired_gangs(target := open_target(run.spec))
        supervisor = Supervisor(run, range(run.spec.machines.total_hosts), target=target)
        supervisor.launch()
        supervisor.follow()
    except StoreError:
        raise
    except MeshmarkError as error:
        return close_run(run, error.outcome, redactor_for(run.spec).text(str(error)))
    return finish(run)
