"""What every step does when it fails or is terminated."""

import gc
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

from components.concealment import Concealer
from components.errors import CancelledError, MeshmarkError, UnavailableError
from components.outcome import Outcome
from components.steps.parameters import decode
from components.store.blobs import StoreError
from components.store.runs import Run

# The local engine finds a step's last words by this, when the store could not take them.
FAILURE_MARK = "meshmark step failed: "


class _Terminated(BaseException):
    """Not an Exception, so that no retry or fallback on the way can swallow it."""


@contextmanager
def plain_errors() -> Iterator[None]:
    gc.freeze()  # What has been imported lives until exit, and collecting it there is a fifth of a short step.
    try:
        yield
    except MeshmarkError as error:
        print(f"{FAILURE_MARK}{error}", file=sys.stderr, flush=True)
        raise SystemExit(error.exit_code) from None


@contextmanager
def step_of(run_parameter: str, name: str) -> Iterator[Run]:
    """The step's run. A failure is written to the store, which is where clean-up and the other steps look."""
    with plain_errors():
        run = Run.at(decode(run_parameter))
        previous = signal.signal(signal.SIGTERM, _terminate)
        try:
            yield run
        except _Terminated:
            raise _after_termination(run, name) from None
        except Exception as error:
            with suppress(StoreError):
                _record(run, name, error)
            raise
        finally:
            signal.signal(signal.SIGTERM, previous)


def _after_termination(run: Run, step: str) -> MeshmarkError:
    from components.steps.argo import was_evicted

    if was_evicted():
        return UnavailableError(f"The {step} step's pod was evicted. The other steps take the run over.")
    # Vertex may skip the exit task of a cancelled run, so this could be the only chance to free the hosts.
    from components.supervision.closing import close_run

    reason = f"The {step} step was terminated: the pipeline was cancelled, or its machine was taken away."
    return CancelledError(close_run(run, Outcome.CANCELLED, reason).reason)


def _record(run: Run, step: str, error: Exception) -> None:
    """A service that refuses a request may quote it, and with it a credential from the spec."""
    said = str(error)
    with suppress(MeshmarkError):  # An unreadable spec may be the very failure.
        said = Concealer.of(run.spec).text(said)
    if isinstance(error, MeshmarkError):
        error.args = (said,)
        run.halt(error.outcome, said)
    else:
        run.halt(Outcome.FAILED, f"meshmark's {step} step broke: {type(error).__name__}: {said}")


def _terminate(number: int, frame: FrameType | None) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise _Terminated
