"""Starting a step's work again after a crash. KFP 2.17 retries no step that failed, and Vertex takes minutes."""

import signal
from collections.abc import Callable

from components.core.retry import RESTARTS
from components.steps.environment import remote_engine


def restarting_on_signal(work: Callable[[], None]) -> None:
    """Does the work in a child process, and in a new one if that is killed. Call it before any thread is started."""
    if not remote_engine():  # kfp.local retries a killed step by itself.
        work()
        return
    for _ in range(RESTARTS + 1):
        code, was_stopped = _in_child(work)
        if code >= 0 or was_stopped:
            break
        print(f"The step's process was killed by {signal.Signals(-code).name}.", flush=True)
    if code:
        raise SystemExit(code if code > 0 else 128 - code)


def _in_child(work: Callable[[], None]) -> tuple[int, bool]:
    """Its exit code, and whether it was sent this process's SIGTERM."""
    import multiprocessing  # The local engine's steps do without it.

    child, stops = multiprocessing.get_context("fork").Process(target=work), []

    def pass_on(*_: object) -> None:
        stops.append(True)
        child.terminate()

    child.start()
    previous = signal.signal(signal.SIGTERM, pass_on)
    try:
        child.join()
    finally:
        signal.signal(signal.SIGTERM, previous)
    return child.exitcode or 0, bool(stops)
