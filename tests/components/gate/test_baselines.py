"""What an edit, a new name or a try-out does to a baseline, and to a regression that is open."""

import pytest

from components.gate.acceptance import accept
from components.gate.status import status_after
from components.reports.digest import digest_sections
from components.reports.figures import trend_figure
from tests.components.gate.runs import Bench, noisy, outcomes

OLD, NEW = (("workload.kind=command", f"workload.command={each}") for each in ("train", "train -u"))


@pytest.fixture
def bench():
    return Bench()


def test_an_edited_command_is_judged_against_the_old_baseline_until_it_is_accepted(bench):
    bench.runs([*noisy(6), 3], *OLD)

    edited = bench.runs([3, 3], *NEW)

    assert (outcomes(edited), edited[-1].comparison.metrics["step_time_s"].since) == ({"regressed"}, "r007")
    assert "workload.command train → train -u" in edited[0].reason
    accept(bench.blobs, edited[-1])
    assert [each.outcome for each in bench.runs([3, 4], *NEW)] == ["passed", "regressed"]


@pytest.mark.parametrize("change", ["workload.batch_per_device=8", "name=renamed", "name=nightly@env.A=1"])
@pytest.mark.parametrize("accepted", [False, True])
def test_a_new_baseline_or_name_says_what_it_leaves_open(bench, change, accepted):
    slow = bench.runs([*noisy(6), 3])[-1]
    if accepted:
        accept(bench.blobs, slow)

    first, second = bench.runs([3, 3], change)

    digest = " ".join(line for each in digest_sections([status_after(bench.blobs, first)]) for line in each.lines())
    for text in (first.reason, digest):
        assert ("Left open: nightly had regressed" in text and "since run r007" in text) != accepted
    assert "Left open" not in second.reason


@pytest.mark.parametrize("good_runs", [1, 6])
def test_a_speed_up_under_overrides_is_no_baseline_for_runs_without_them(bench, monkeypatch, good_runs):
    monkeypatch.setattr("components.gate.replay.REPLAYED_RUNS", 3)
    bench.runs(noisy(good_runs))
    bench.runs([0.3] * 9, "env.SIZE=small")

    assert outcomes(bench.runs([1, 1])) == {"passed"}


def test_an_override_that_every_run_has_is_the_baseline(bench):
    for number, seconds in enumerate([1] * 6 + [0.5] * 4):
        bench.run(seconds, f"env.BUILD={number}")

    assert bench.run(1, "env.BUILD=next").outcome == "regressed"


def test_a_try_out_mends_no_regression(bench):
    bench.runs([*noisy(10), 1.2, 1.2])
    bench.runs([1, 1, 1], "env.FIX=1")

    assert bench.run(1.2).comparison.metrics["step_time_s"].since == "r011"


@pytest.mark.parametrize(("noise", "title"), [(0.005, "Passed"), (0.08, "Too coarse to judge")])
def test_the_digest_says_when_a_history_is_too_coarse(bench, noise, title):
    result = bench.runs([*noisy(12, noise=noise), 1])[-1]

    assert [each.title for each in digest_sections([status_after(bench.blobs, result)])] == [title]


def test_a_wide_band_does_not_flatten_the_trend(bench):
    marks = bench.runs(noisy(7))[-1].comparison.metrics["step_time_s"].trend
    marks[-1] = marks[-1].model_copy(update={"band": (0.1, 9.0)})

    heights = [float(each.partition('"')[0]) for each in trend_figure("step_time_s", marks).split('cy="')[1:]]

    assert max(heights) - min(heights) > 40
