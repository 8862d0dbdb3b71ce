"""A suite's result, for a person at a terminal or as JSON."""

from components.core.text import printable
from components.reports.digest import digest_sections
from components.store.suite import Suite
from components.store.suite_result import SuiteResult
from pipelines.api.suites import results_of
from pipelines.cli.output import print_json, warn


def print_suite(suite: Suite, result: SuiteResult, *, as_json: bool) -> None:
    if as_json:
        runs = [each.model_dump(mode="json") for each in results_of(suite, result, warn)]
        print_json(result.model_dump(mode="json") | {"runs": runs})
        return
    lines = [f"{result.outcome.upper()}  {result.suite}  {result.run_id}", result.reason, *result.notes]
    for section in digest_sections(result.benchmarks):
        lines += ["", section.title, *(f"  {line}" for line in section.lines())]
    print("\n".join(map(printable, lines + ["", f"Digest: {result.report}"] * bool(result.report))))
