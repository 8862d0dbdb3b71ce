"""Running a spec through the pipeline, and seeing it to a stored result whatever happens."""

import os
import sys
import time
from contextlib import suppress

from components.errors import BadInputError
from components.outcome import Outcome
from components.progress import read_progress
from components.spec.model import Spec
from components.spec.target import with_pods
from components.store.blobs import StoreError, open_blobs
from components.store.owner import Owner
from components.store.result import Result
from components.store.runs import ALERT_PROBLEM, Run
from components.text import near_match
from pipelines.cli.completion import engines
from pipelines.cli.signals import interruptible, noting_signals
from pipelines.engines.local import LocalPipeline
from pipelines.engines.local_process import EngineProcess


def new_run_id() -> str:
    """Sorts by time, and is a valid name on every engine."""
    return f"run-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(3).hex()}"


def checked_engine(engine: str) -> str:
    if engine not in engines():
        raise BadInputError(f"--engine is {engine!r}.{near_match(engine, engines())} Allowed: {', '.join(engines())}.")
    return engine


def execute(
    spec: Spec,
    *,
    engine: str = "local",
    run_id: str | None = None,
    verbose: bool = False,
    started: EngineProcess | None = None,
) -> Result:
    """`started` is the local engine, if the caller has started it already."""
    if checked_engine(engine) != "local":
        return _execute_remotely(spec, engine, run_id or new_run_id(), verbose)
    run = Run(open_blobs(spec.results), run_id or new_run_id())
    with noting_signals() as received:
        if run.exists():
            raise BadInputError(f"The run id {run.id} was used before. Leave --run-id out, or give a new one.")
        run.open(_on_this_cluster(spec), Owner.this_process())
        with LocalPipeline(run, verbose=verbose, started=started) as pipeline:
            from pipelines.cli.display import open_display  # Loaded while the engine starts.

            with open_display(run, plain=verbose) as display:
                while not received and not pipeline.wait(0.1):
                    with suppress(StoreError):
                        display.show(read_progress(run))
        # A result in a run that is still open: clean-up has tried already, unless a signal cut it short.
        if result := _stored_result(run, even_if_open=not received):
            return result
        from components.supervision.closing import close_run

        if received:
            return close_run(run, Outcome.CANCELLED, f"Stopped by {received[0].name}.")
        return close_run(run, Outcome.UNAVAILABLE, pipeline.why_no_result())


def _on_this_cluster(spec: Spec) -> Spec:
    """Steps, `cancel` and `gc` start later, when kubectl may have been switched to another context."""
    if (target := with_pods(spec.target)) is None or target.cluster or target.context:
        return spec
    from components.targets.kubernetes.connect import current_context

    return spec.model_copy(update={"target": target.model_copy(update={"context": current_context()})})


def _execute_remotely(spec: Spec, engine_name: str, run_id: str, verbose: bool) -> Result:
    from pipelines.cli.display import open_display
    from pipelines.engines.following import Follower
    from pipelines.engines.remote import submit
    from pipelines.engines.stopping import stop_run

    with noting_signals() as received:
        with interruptible("submitting the run", received):
            run, engine, submission = submit(spec, engine_name, run_id)
        print(f"Run {run.id} is on {engine.title}: {submission.link}", file=sys.stderr, flush=True)
        with open_display(run, plain=verbose) as display:
            ending = Follower(run, engine, submission).follow(display.show, lambda: received)
        if result := _stored_result(run, even_if_open=not received):
            return result
        if received:
            return stop_run(run, Outcome.CANCELLED, f"Stopped by {received[0].name}.", engine)
        return stop_run(run, *(ending or (Outcome.UNAVAILABLE, "Its result was removed from the store.")), engine)


def _stored_result(run: Run, *, even_if_open: bool) -> Result | None:
    """None also if the store cannot be read, so that the caller goes on to stop the hosts."""
    with suppress(StoreError):
        if problem := run.blobs.read(run.name(ALERT_PROBLEM)):
            print(problem.decode(), file=sys.stderr)
        return run.result() if even_if_open or run.is_closed() else None
    return None
