"""Running a suite's benchmarks side by side. Any process may take over, from the store alone."""

import queue
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from components.campaigns.suites.images import SuiteImages
from components.campaigns.suites.order import Needs, next_to_start
from components.campaigns.suites.publishing import publish
from components.core.blobs.base import StoreError
from components.core.errors import MeshmarkError
from components.core.outcome import Outcome
from components.core.retry import restarting_on_error
from components.run.in_process import run_in_process
from components.run.teardown import abandon_gangs, close_run
from components.spec.credentials import redactor_for
from components.store.progress import ProgressWriter
from components.store.result import Result
from components.store.run import MEMBERSHIP, Run
from components.store.suite import Membership, Suite
from components.store.suite_result import SuiteResult

_POLL_S = 1.0


def drive(suite: Suite, finish: Callable[[Run], Result]) -> SuiteResult:
    """`finish` stores the result of a run whose gang is gone."""
    plan, runs, images, progress_writer = suite.plan, suite.runs, SuiteImages(suite), ProgressWriter(suite)
    begun = [place for place, run in enumerate(runs) if run.exists()]
    for place in begun:
        images.remember(runs[place], runs[place].image())
    waiting = [place for place in begun if not runs[place].is_closed()] + sorted({*range(len(runs))} - {*begun})
    needs, running, ended = [Needs.of(run.spec) for run in runs], list[int](), queue.SimpleQueue[int]()

    def work(place: int) -> None:
        try:
            _run_benchmark(suite, place, images, finish)
        finally:
            ended.put(place)

    while (waiting or running) and not _is_halted(suite):
        while (chosen := next_to_start(needs, waiting, running, plan.parallel)) is not None:
            waiting.remove(chosen)
            running.append(chosen)
            threading.Thread(target=work, args=(chosen,), daemon=True).start()
        names = ", ".join(runs[place].spec.name for place in running)
        progress_writer.say("suite", f"{len(runs) - len(waiting) - len(running)} of {len(runs)} done. Running {names}")
        with suppress(queue.Empty):
            running.remove(ended.get(timeout=_POLL_S))
    halt = suite.halted()
    return _finish(suite, *((halt.outcome, halt.reason) if halt else (Outcome.UNAVAILABLE, "It was left unfinished.")))


def close_suite(suite: Suite, outcome: Outcome, reason: str) -> SuiteResult:
    """Stops its benchmarks, and stores what is known so far. An earlier result or reason stands."""
    try:
        if suite.is_closed() and (result := suite.result()):
            return result
        halt_suite(suite, outcome, reason)
    except StoreError:
        abandon_suite(suite)
        raise
    return _finish(suite, outcome, reason)


def halt_suite(suite: Suite, outcome: Outcome, reason: str) -> list[Run]:
    """Returns the runs that are under way. No other will start."""
    suite.halt(outcome, reason)
    halt, unfinished = suite.halted(), suite.open_runs()
    for run in unfinished:
        run.halt(*((halt.outcome, halt.reason) if halt else (outcome, reason)))
    return unfinished


def abandon_suite(suite: Suite) -> None:
    """Deletes the hosts at once, without their logs."""
    try:
        runs = suite.open_runs()
    except StoreError:
        runs = suite.runs
    with ThreadPoolExecutor(suite.plan.parallel) as pool:
        pool.map(abandon_gangs, runs)  # One target that is away must not shield the others' hosts.


def _finish(suite: Suite, outcome: Outcome, reason: str) -> SuiteResult:
    with ThreadPoolExecutor(suite.plan.parallel) as pool:
        for closed in [pool.submit(close_run, run, outcome, reason) for run in suite.open_runs()]:
            closed.result()
    return publish(suite)


def _is_halted(suite: Suite) -> bool:
    with suppress(StoreError):  # Each benchmark outlasts an outage as a run of its own does.
        return suite.halted() is not None
    return False


def _run_benchmark(suite: Suite, place: int, images: SuiteImages, finish: Callable[[Run], Result]) -> None:
    run = suite.runs[place]
    try:
        run.create(MEMBERSHIP, Membership(suite=suite.plan.name, run_id=suite.id))
        run.open(run.spec, suite.opening.owner)
        if halt := suite.halted():  # Whoever halted it may have looked for open runs just before.
            run.halt(halt.outcome, halt.reason)
        result = restarting_on_error(partial(run_in_process, run, partial(images.obtain, place), finish))
        print(f"{run.spec.name}: {result.outcome}, in run {run.id}", flush=True)
    except Exception as error:  # One benchmark's trouble must not stop the rest.
        is_foreseen = isinstance(error, MeshmarkError)
        said = str(error) if is_foreseen else f"meshmark broke: {traceback.format_exception_only(error)[-1].strip()}"
        print(reason := redactor_for(run.spec).text(said), flush=True)
        with suppress(MeshmarkError):  # The suite's end tries again.
            if run.exists():
                close_run(run, Outcome.UNAVAILABLE if is_foreseen else Outcome.FAILED, reason)
