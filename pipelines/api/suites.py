"""Suites: planning one, seeing it to its digest, scheduling it and stopping it."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from components.campaigns.suites.file import SuiteFile
from components.campaigns.suites.load import load_suite
from components.campaigns.suites.publishing import state_of
from components.core.blobs.base import Blobs, DamagedError, StoreError
from components.core.blobs.store import open_blobs
from components.core.errors import BadInputError
from components.core.outcome import Outcome
from components.core.text import Warn
from components.gate.index import benchmark_names, entries, parse_time, read_results
from components.run.readiness import prospective_gang
from components.run.teardown import note_idle_hosts, why_abandoned
from components.spec.model import Spec
from components.store.experiment import Experiment
from components.store.ledger import checked_run_id
from components.store.result import Result
from components.store.run import ALERT_PROBLEM, Run
from components.store.suite import Suite, SuitePlan, latest_result, suite_names
from components.store.suite_result import SuiteResult
from components.targets.registry import open_target
from components.workloads.registry import open_workload
from pipelines.api.run import Display, new_run_id
from pipelines.engines import scheduling, suites
from pipelines.engines.base import StepsRun
from pipelines.engines.cron import Timing, parse_timing
from pipelines.engines.registry import checked_engine, open_engine, open_remote_engine
from pipelines.engines.remote import SUITE_PREFIX, Request, Schedule, short_name
from pipelines.engines.signals import interruptible, noting_signals
from pipelines.engines.submission import validate


@dataclass(frozen=True, kw_only=True)
class PlannedSuite:
    file: SuiteFile
    plan: SuitePlan
    engine: str
    warnings: list[str]


@dataclass(frozen=True, kw_only=True)
class Applied:
    timing: Timing
    warnings: list[str]
    schedule: Schedule | None = None
    action: str | None = None  # `created`, `updated` or `unchanged`.
    request: Request | None = None  # In a dry run.


def plan_suite(location: str, overrides: Sequence[str], engine: str, *, dry_run: bool) -> PlannedSuite:
    """It needs no network. A dry run gets the site settings that are missing as warnings."""
    warnings: list[str] = []

    def check(spec: Spec) -> None:
        open_target(spec).manifests(prospective_gang(spec, "run-id"))
        warnings.extend(open_workload(spec).describe().get("warnings", ()))
        if open_engine(engine, spec).steps_run is not StepsRun.HERE:
            warnings.extend(validate(spec, open_remote_engine(engine, spec), dry_run=dry_run))

    checked_engine(engine)
    file, plan = load_suite(location, overrides, check_spec=check, check_file=_check_times)
    if open_engine(engine, plan.spec).steps_run is not StepsRun.HERE:
        suites.refuse_too_long(open_remote_engine(engine, plan.spec), plan)
    return PlannedSuite(file=file, plan=plan, engine=engine, warnings=list(dict.fromkeys(warnings)))


def run_suite(planned: PlannedSuite, display: Display, run_id: str | None = None, *, detach: bool = False) -> Suite:
    """Returns once it has its result, unless it is detached."""
    engine = open_engine(planned.engine, planned.plan.spec)
    if detach and engine.steps_run is StepsRun.HERE:
        raise BadInputError("--detach needs --engine vertex or kfp. A local pipeline lives in this process.")
    if run_id:
        _refuse_if_used(open_blobs(engine.spec.results), checked_run_id(run_id), len(planned.plan.benchmarks))
    with noting_signals() as signals:
        with interruptible("starting the suite", signals):
            suite, pipeline = engine.start_suite(planned.plan, run_id or new_run_id("suite"), verbose=display.verbose)
        if detach and not signals:
            return suite
        with display.open(suite) as show:
            ending = pipeline.follow(show, lambda: signals)
        if not suite.is_surely_closed():
            suites.stop_suite(suite, *((Outcome.CANCELLED, f"Stopped by {signals[0].name}.") if signals else ending))
    if problem := suite.blobs.read(suite.name(ALERT_PROBLEM)):
        display.warn(problem.decode())
    return suite


def apply_suite(
    planned: PlannedSuite, cron: str | None, timezone: str | None, *, dry_run: bool, frozen: bool = False
) -> Applied:
    plan, engine = planned.plan, open_remote_engine(planned.engine, planned.plan.spec)
    if (cron := cron or planned.file.cron) is None:
        raise BadInputError("The suite has no time to run at. Give --cron '0 2 * * *', or put cron in its file.")
    timing = parse_timing(cron, engine.timezone_for(timezone or planned.file.timezone))
    for benchmark in plan.benchmarks:
        scheduling.refuse_frozen(benchmark.spec, may_freeze=frozen)
    warnings = list(dict.fromkeys([*planned.warnings, *scheduling.summer_time_warnings(timing)]))
    if dry_run:
        return Applied(timing=timing, warnings=warnings, request=suites.preview_schedule(engine, plan, timing))
    schedule, action = suites.apply_schedule(engine, plan, timing)
    names = {short_name(each.spec.name) for each in plan.benchmarks}
    warnings += [
        f"{each.name} also has a schedule of its own, and so runs twice. `meshmark schedule delete` removes that."
        for each in engine.schedules()
        if each.name in names and not each.paused
    ]
    return Applied(timing=timing, warnings=warnings, schedule=schedule, action=action)


def suite_result(suite: Suite) -> SuiteResult:
    if result := suite.result():
        return result
    so_far = state_of(suite)
    ended = [each for each in so_far.benchmarks if each.run_id]
    reason = f"It has not ended, and {len(ended)} of its {len(so_far.benchmarks)} benchmarks have."
    return so_far.model_copy(update={"reason": reason, "benchmarks": ended, "report": ""})


def results_of(suite: Suite, result: SuiteResult, warn: Warn) -> list[Result]:
    """Of the benchmarks that ran, in the file's order."""
    return list(read_results(suite.blobs, (each.run_id for each in result.benchmarks if each.run_id), warn))


def suite_named(blobs: Blobs, text: str) -> Suite | None:
    """By its run's whole id, or by its name for its newest run.

    A benchmark may have that name too. It is meant if it ran since, unless the name starts with `suite:`.
    """
    if Run.named(blobs, text):
        return None
    if found := Suite.named(blobs, text):
        return found
    name = text.removeprefix(SUITE_PREFIX)
    with suppress(DamagedError):
        if under_way := [each for each in _under_way(blobs) if each.spec.name == name]:
            return under_way[-1]
    if name not in suite_names(blobs) or (latest := latest_result(blobs, name)) is None:
        return None
    has_run_since = text in benchmark_names(blobs) and (
        any(run.exists() and run.spec.name == text for run in Run.unfinished(blobs))
        or any(entry.time > parse_time(latest.ended_at) for entry in entries(blobs, text))
    )
    return None if has_run_since else Suite(blobs, latest.run_id)


def suite_to_cancel(blobs: Blobs, text: str) -> Suite | None:
    """`latest` means a suite that is under way, unless something outside it was started later."""
    if text != "latest":
        return suite_named(blobs, text)
    with suppress(DamagedError):
        for suite in _under_way(blobs)[-1:]:
            started = [*Run.unfinished(blobs), *Experiment.unfinished(blobs)]
            others = (each for each in started if f"{suite.id}-" not in each.id and each.exists())
            return None if any(each.opening.at > suite.opening.at for each in others) else suite
    return None


def cancel_suite(suite: Suite) -> SuiteResult:
    if suite.is_closed():
        return suite_result(suite)
    with suppress(StoreError):  # Stopping the hosts comes first.
        for run in suite.open_runs() if why_abandoned(suite) else ():
            note_idle_hosts(run)
    return suites.stop_suite(suite, Outcome.CANCELLED, "Stopped by `meshmark cancel`.")


def _check_times(file: SuiteFile) -> None:
    try:
        parse_timing(file.cron or "0 0 * * *", file.timezone or "UTC")
    except BadInputError as error:
        raise BadInputError(re.sub("--(cron|timezone)", r"\1", str(error))) from None


def _under_way(blobs: Blobs) -> list[Suite]:
    return sorted((each for each in Suite.unfinished(blobs) if each.exists()), key=lambda each: each.opening.at)


def _refuse_if_used(blobs: Blobs, run_id: str, count: int) -> None:
    taken = {*blobs.children(Run.folder), *blobs.children(Suite.folder)}
    if used := sorted(taken & {run_id, *(f"{run_id}-{number}" for number in range(1, count + 1))}):
        raise BadInputError(f"The run id {used[0]} was used before. Leave --run-id out, or give a new one.")
