"""The gate on the mean step time, and on the metrics of a user's own program."""

import csv
import io
import json

import pytest

from components.core.errors import BadInputError
from components.history.changes import changes_between
from components.measure.measure import measure
from components.reports.dashboard import render_dashboard
from components.reports.export import COLUMNS, export_row, write_csv
from components.reports.junit import render_junit
from components.spec.load import load_spec
from tests.components.history.runs import SPEC, Bench, noisy, outcomes
from tests.stored_runs import open_run, store_attempt

OWN = ("workload.kind=command", "workload.command=x", "workload.metrics.accuracy={key: acc, better: higher}")


@pytest.fixture
def bench():
    return Bench()


def judged(bench, steps, count=1, *overrides):
    """Runs whose steps take these times, measured from their logs."""
    results = []
    for scale in noisy(count, noise=0.002):
        run = open_run("workload: {kind: command, command: x, parser: json}", run_id=f"log{bench.count}")
        log = [(100 + 9 * n, json.dumps({"step": n, "step_time_s": scale * each})) for n, each in enumerate(steps, 1)]
        store_attempt(run, 0, [log] * 2, start=100, end=900)
        found = measure(run)[0]
        results.append(bench.run(found.metrics["step_time_s"], *overrides, metrics=found.metrics, hosts=found.hosts))
    return results


def test_a_slowdown_that_the_median_hides_is_caught_by_the_second_run_and_clears(bench):
    calm = judged(bench, [1] * 40, 6)

    result = judged(bench, [1.4, 1.4, 1, 1, 1] * 8, 2)[-1]

    assert (list(calm[-1].comparison.metrics), result.outcome) == (["step_time_s"], "regressed")
    assert result.comparison.metrics["step_time_mean_s"].change == pytest.approx(0.16, abs=0.015)
    assert result.reason.startswith("Mean step time is")
    assert outcomes(judged(bench, [1] * 40, 2)) == {"passed"}


@pytest.mark.parametrize(
    ("before", "after", "outcome"),
    [
        ([1] * 40, ([1] * 9 + [8]) * 4, "passed"),
        (([1] * 9 + [3]) * 4, ([1] * 9 + [8]) * 4, "passed"),
        ([1] * 40, [0.2, 1.8] * 20, "passed"),
        ([1] * 40, [1.5, 1.5, 0.001] * 13 + [1.5], "passed"),
        (([1] * 9 + [8]) * 4, ([1.1] * 9 + [8]) * 4, "regressed"),
    ],
    ids=[
        "new checkpoints",
        "slower checkpoints",
        "alternating",
        "two long and one short",
        "slower between checkpoints",
    ],
)
def test_checkpoints_and_steps_that_cancel_out_raise_no_alarm_and_hide_none(bench, before, after, outcome):
    judged(bench, before, 8)

    assert judged(bench, after, 3)[-1].outcome == outcome


def test_a_gate_that_names_the_median_ignores_the_mean(bench):
    judged(bench, [1] * 40, 6)

    assert outcomes(judged(bench, [1.4, 1.4, 1, 1, 1] * 8, 2, "gate.history=step_time_s")) == {"passed"}


@pytest.mark.parametrize(
    ("better", "value", "outcome"),
    [("higher", 0.5, "regressed"), ("higher", 0.9, "passed"), ("lower", 0.9, "regressed")],
)
def test_an_own_metric_is_gated_in_its_direction_and_charted(bench, better, value, outcome):
    words = (*OWN, f"workload.metrics.accuracy.better={better}", "gate.history=accuracy")
    bench.runs([1] * 6, *words, metrics={"accuracy": 0.7})

    assert bench.runs([1] * 2, *words, metrics={"accuracy": value})[-1].outcome == outcome
    assert "accuracy of the last 8 runs" in render_dashboard(bench.blobs, ["nightly"], print)


def test_an_own_metrics_direction_can_be_corrected_after_many_runs(bench):
    words, metrics = (*OWN, "gate.history=accuracy"), {"accuracy": 4.0}
    bench.runs([1] * 50, *words, "workload.metrics.accuracy.better=lower", metrics=metrics)

    verdict = bench.run(1, *words, metrics=metrics).comparison.metrics["accuracy"]

    assert (verdict.status, verdict.baseline) == ("steady", pytest.approx(4))


@pytest.mark.parametrize(
    ("words", "fix"),
    [
        (["gate.min.acuracy=0.5"], "Did you mean accuracy"),
        (["workload.metrics.seen={key: n}", "gate.history=seen"], "Set workload.metrics.seen.better"),
    ],
)
def test_a_mistake_in_gating_an_own_metric_is_told_its_fix(words, fix):
    with pytest.raises(BadInputError, match=fix):
        load_spec(SPEC, [*OWN, *words])


def test_own_metrics_are_exported_after_the_fixed_columns(bench):
    results, file = [bench.run(1), bench.run(1, *OWN, metrics={"accuracy": 0.7})], io.StringIO()

    write_csv((export_row(each, ()) for each in results), file)

    header, *rows = csv.reader(file.getvalue().splitlines())
    assert (header, [row[-1] for row in rows]) == ([*COLUMNS, "accuracy"], ["", "0.7"])
    assert header[-6:-1] == ["reason", "report", "step_time_mean_s", "step_time_p90_s", "processor"]


def test_a_changed_machine_is_listed_but_not_one_that_was_never_recorded(bench):
    unknown, old, new = (
        bench.run(1, environment={"processor": processor} | ({"nodes": nodes} if nodes else {}))
        for processor, nodes in (("A", None), ("A", ["n1", "n2"]), ("B", ["n1", "n3"]))
    )

    assert [(each.what, each.after) for each in changes_between(old, new)] == [("processor", "B"), ("nodes", "n1 n3")]
    assert changes_between(unknown, old) == []


def test_a_damaged_start_time_does_not_hide_the_outcome(bench):
    assert 'name="outcome" value="passed"' in render_junit(bench.run(1, started_at="yesterday"))
