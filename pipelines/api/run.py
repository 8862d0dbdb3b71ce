"""Running a spec through the pipeline, and seeing it to a stored result whatever happens."""

import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass

from components.core.blobs.base import StoreError
from components.core.outcome import Outcome
from components.core.text import Warn
from components.spec.model import Spec
from components.store.ledger import Ledger
from components.store.result import Result
from components.store.run import ALERT_PROBLEM, Run
from pipelines.engines.base import ShowProgress
from pipelines.engines.registry import open_engine
from pipelines.engines.signals import noting_signals


@dataclass(frozen=True, kw_only=True)
class Display:
    """How the caller hears of a run that is under way."""

    open: Callable[[Ledger], AbstractContextManager[ShowProgress]]
    warn: Warn
    verbose: bool = False  # Whether it also wants the engine's and the hosts' output.


def new_run_id(kind: str = "run") -> str:
    """Sorts by time, and is a valid name on every engine."""
    return f"{kind}-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(3).hex()}"


def run_benchmark(spec: Spec, engine: str, display: Display, run_id: str | None = None) -> Result:
    with noting_signals() as signals:
        pipeline = open_engine(engine, spec).start(run_id or new_run_id(), signals, verbose=display.verbose)
        with display.open(pipeline.run) as show:
            ending = pipeline.follow(show, lambda: signals)
        # A result in a run that is still open: clean-up has tried already, unless a signal cut it short.
        if result := _stored_result(pipeline.run, display.warn, even_if_open=not signals):
            return result
        return (
            pipeline.close(Outcome.CANCELLED, f"Stopped by {signals[0].name}.") if signals else pipeline.close(*ending)
        )


def _stored_result(run: Run, warn: Warn, *, even_if_open: bool) -> Result | None:
    """None also if the store cannot be read, so that the caller goes on to stop the hosts."""
    with suppress(StoreError):
        if problem := run.blobs.read(run.name(ALERT_PROBLEM)):
            warn(problem.decode())
        return run.result() if even_if_open or run.is_closed() else None
    return None
