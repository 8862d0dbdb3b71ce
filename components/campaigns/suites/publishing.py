"""Storing a suite's result, with its digest as a page and as one message."""

import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime

from components.core.blobs.base import DamagedError
from components.core.errors import MeshmarkError
from components.core.outcome import WORST_FIRST, Outcome
from components.gate.index import benchmark_names
from components.gate.left_open import latest_measured, left_open
from components.gate.status import status_after, with_earlier_trouble
from components.reports.alerts import send_digest
from components.reports.dashboard import store_dashboard
from components.reports.digest import digest_sections, render_digest_html, render_digest_markdown, summarize
from components.store.attempts import Mark
from components.store.run import ALERT_PROBLEM, Run
from components.store.suite import Benchmark, Suite, latest_result
from components.store.suite_result import BenchmarkStatus, SuiteResult


def publish(suite: Suite) -> SuiteResult:
    """The first result stands. The suite stays open, for `gc`, while a benchmark's hosts may still run."""
    result = suite.result() or suite.get_or_create("result.json", state_of(suite))
    if suite.is_closed():
        return result
    for name, text in (("report.html", render_digest_html(result)), ("summary.md", render_digest_markdown(result))):
        suite.blobs.write(suite.name(name), text.encode(errors="replace"))
    if recorded := [each.spec for each in suite.plan.benchmarks if each.spec.record]:
        suite.record()
        has_news = any(each.outcome is not Outcome.CANCELLED for each in result.benchmarks)
        if has_news and suite.create("alerted.json", Mark(at=time.time())):
            sections = [(each.title, each.lines()) for each in digest_sections(result.benchmarks)]
            if problem := send_digest(result, sections, recorded):
                suite.blobs.write(suite.name(ALERT_PROBLEM), problem.encode())
        with suppress(MeshmarkError):  # `meshmark report` says what is wrong.
            store_dashboard(suite.blobs, benchmark_names(suite.blobs), None, lambda _: None)
    if not suite.open_runs():
        suite.mark_closed()
    return result


def state_of(suite: Suite) -> SuiteResult:
    """Of one that is under way, what is known so far."""
    plan, halt, started_at = suite.plan, suite.halted(), datetime.fromtimestamp(suite.opening.at, UTC)
    is_cancelled = halt and halt.outcome is Outcome.CANCELLED
    missing = f"The suite ended first. {halt.reason}" if halt else "It has no result."
    before = latest_result(suite.blobs, plan.name, without=ALERT_PROBLEM)
    announced = {each.name: each.announced for each in (before.benchmarks if before else ())}
    statuses = [
        _as_news(
            _status(run, Outcome.CANCELLED if is_cancelled else Outcome.UNAVAILABLE, missing),
            benchmark,
            started_at.date(),
            announced.get(run.spec.name),
        )
        for run, benchmark in zip(suite.runs, plan.benchmarks, strict=True)
    ]
    outcomes = [each.outcome for each in statuses if not each.muted_until]
    return SuiteResult(
        suite=plan.name,
        run_id=suite.id,
        outcome=Outcome.CANCELLED if is_cancelled else min(outcomes, key=WORST_FIRST.index, default=Outcome.PASSED),
        reason=f"{summarize(statuses)}." + (f" {halt.reason}" if halt else ""),
        started_at=started_at.isoformat(),
        ended_at=datetime.now(UTC).isoformat(),
        benchmarks=statuses,
        notes=[f"The hosts of {run.id} may still run. `meshmark gc` stops them." for run in _unstopped(suite)]
        + list(_dropped(suite, before, statuses)),
        report=suite.uri("report.html"),
    )


def _dropped(suite: Suite, before: SuiteResult | None, statuses: list[BenchmarkStatus]) -> Iterator[str]:
    """The regressions of benchmarks that the suite's last run had, and this one has not."""
    kept, said = {each.name for each in statuses}, {sentence for each in statuses for sentence in each.left_open}
    for name in (each.name for each in (before.benchmarks if before else ()) if each.name not in kept):
        result = latest_measured(suite.blobs, name)
        if result and (sentence := left_open(suite.blobs, result)) and sentence not in said:
            yield f"{sentence} The suite no longer has it."


def _status(run: Run, outcome: Outcome, reason: str) -> BenchmarkStatus:
    """`outcome` and `reason` are for one without a result."""
    try:
        result = run.result()
    except DamagedError as error:
        result, outcome, reason = None, Outcome.UNAVAILABLE, str(error)
    if result:
        return status_after(run.blobs, result)
    return with_earlier_trouble(run.blobs, BenchmarkStatus(name=run.spec.name, outcome=outcome, reason=reason))


def _as_news(status: BenchmarkStatus, benchmark: Benchmark, today: date, announced: Outcome | None) -> BenchmarkStatus:
    """Trouble is new until a digest that arrived has led with it. `announced` is from the last of those."""
    muted_until = benchmark.muted_until if benchmark.muted_until and today <= benchmark.muted_until else None
    is_new = status.is_new and benchmark.spec.record and not benchmark.spec.faults  # Otherwise history cannot tell.
    if status.is_red or status.outcome is Outcome.PASSED:
        trouble = status.outcome if status.is_red else None
        is_new, announced = is_new or trouble != announced, trouble
    news = {"is_new": is_new, "announced": None if muted_until else announced}
    return status.model_copy(update={"owner": benchmark.owner, "muted_until": muted_until, **news})


def _unstopped(suite: Suite) -> list[Run]:
    return [run for run in suite.open_runs() if run.halted()]
