"""The top of the dashboard: for each suite, what is red, since when and why."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from components.core.blobs.base import Blobs, DamagedError
from components.gate.index import parse_time
from components.gate.status import status_after
from components.reports.digest import PASSED, Section, digest_sections, summarize
from components.store.experiment import Experiment
from components.store.experiment_result import ExperimentResult
from components.store.ledger import RUN_ID
from components.store.result import Result
from components.store.suite import latest_result, suite_names
from components.store.suite_result import BenchmarkStatus, SuiteResult

_MOST_EXPERIMENTS, _MOST_OF_A_BENCHMARK = 300, 3


class Overview(NamedTuple):
    suite: SuiteResult | None  # None for the benchmarks that are in no suite.
    summary: str
    sections: list[Section]


def overviews(blobs: Blobs, latest: Sequence[Result]) -> list[Overview]:
    """`latest` has the newest result of each benchmark on the page."""
    by_name = {result.name: result for result in latest}
    suites = filter(None, (latest_result(blobs, name) for name in suite_names(blobs)))
    found, in_suites = [], set()
    for suite in (each for each in suites if any(status.name in by_name for status in each.benchmarks)):
        statuses = [_up_to_date(blobs, status, suite, by_name.get(status.name)) for status in suite.benchmarks]
        found.append(_overview(suite, statuses))
        in_suites |= {status.name for status in statuses}
    others = _overview(None, [status_after(blobs, result) for result in latest if result.name not in in_suites])
    return sorted(found, key=lambda each: not each.sections) + [others] * bool(others.sections)


def experiments_of(blobs: Blobs) -> dict[str, list[ExperimentResult]]:
    """Each benchmark's latest A/B runs and bisections, newest first. A run names its own confirmation."""
    ids = [each for each in blobs.children(Experiment.folder) if each.startswith(("ab-", "bisect-"))]
    by_name: dict[str, list[ExperimentResult]] = {}
    for own_id in sorted(ids, key=lambda each: each.partition("-")[2], reverse=True)[:_MOST_EXPERIMENTS]:
        with suppress(DamagedError):
            if RUN_ID.fullmatch(own_id) and (result := Experiment(blobs, own_id).result()):
                by_name.setdefault(result.name, []).append(result)
    return {name: results[:_MOST_OF_A_BENCHMARK] for name, results in by_name.items()}


def _overview(suite: SuiteResult | None, statuses: list[BenchmarkStatus]) -> Overview:
    return Overview(suite, summarize(statuses), [each for each in digest_sections(statuses) if each.title != PASSED])


def _up_to_date(blobs: Blobs, status: BenchmarkStatus, suite: SuiteResult, latest: Result | None) -> BenchmarkStatus:
    """The benchmark may have run since the suite did."""
    if latest is None or latest.run_id == status.run_id or parse_time(latest.ended_at) < parse_time(suite.started_at):
        return status
    return status_after(blobs, latest).model_copy(update={"owner": status.owner, "muted_until": status.muted_until})
