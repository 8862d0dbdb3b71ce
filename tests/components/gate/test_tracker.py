import math
import random
from itertools import pairwise, product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from components.gate.tracker import Tracker
from meshmark.results.comparison import Status
from tests.components.gate.runs import noisy, wandering


def replay(values, **options):
    tracker = Tracker(**options)
    return [tracker.observe(str(run), value) for run, value in enumerate(values)]


def flags(values, **options):
    return [finding.status is Status.REGRESSED for finding in replay(values, **options)]


def statuses(values, **options):
    return [finding.status.value for finding in replay(values, **options)]


def share(truths):
    truths = list(truths)
    return sum(truths) / len(truths)


@pytest.mark.parametrize("noise", [0.01, 0.05])
def test_under_one_percent_of_unchanged_runs_are_flagged(noise):
    assert share(flag for seed in range(100) for flag in flags(noisy(30, noise=noise, seed=seed))) < 0.01


def test_a_lucky_spell_of_a_machine_whose_speed_wanders_is_not_a_new_level():
    findings = [finding for seed in range(6) for finding in replay(wandering(200, 0.5, seed))]
    assert Status.IMPROVED not in [finding.status for finding in findings]


def test_slow_runs_in_a_row_prove_less_where_the_history_has_had_such_spells():
    spells = [1 + 0.008 * math.sin(run) for run in range(44)]
    scattered = random.Random(0).sample(spells, len(spells))
    assert [flags([*history, *[1.011] * 5])[-1] for history in (spells, scattered)] == [False, True]
    assert flags([*spells, 1.04, 1.04])[-1]


def test_jumps_small_shifts_and_drift_are_caught():
    def after_history(factors, seed):
        values = noisy(30 + len(factors), seed=seed)
        return any(flags([value * factor for value, factor in zip(values, [1] * 30 + factors, strict=True)])[30:])

    assert share(after_history([1.05] * 2, seed) for seed in range(200)) >= 0.95
    assert share(after_history([1.02] * 5, seed) for seed in range(200)) >= 0.8
    assert all(after_history([1 + 0.003 * run for run in range(1, 17)], seed) for seed in range(50))


def test_no_drift_is_slow_enough_to_carry_the_baseline_along():
    assert all(flags([value * (1 + 0.00005 * run) for run, value in enumerate(noisy(800))])[-100:])


def test_with_too_little_history_nothing_is_judged():
    assert [finding.status for finding in replay([1, 1, 1, 1, 9])] == [Status.LEARNING] * 5


def test_a_regression_fails_until_it_is_fixed_and_never_enters_the_baseline():
    findings = replay(noisy(20) + noisy(300, 1.2, seed=1) + noisy(10, seed=2) + [1.2])
    assert {(each.status, each.since, each.last_good) for each in findings[20:320]} == {(Status.REGRESSED, "20", "19")}
    assert findings[319].interval[0] < 0.2 < findings[319].interval[1] < 0.215
    assert [each.status for each in findings[320:]] == [Status.RECOVERED, *[Status.STEADY] * 9, Status.REGRESSED]


def test_a_partial_fix_still_fails_at_its_present_size():
    last = replay(noisy(20) + noisy(6, 1.3, seed=1) + noisy(3, 1.08, seed=2))[-1]
    assert (last.status, last.since) == (Status.REGRESSED, "20")
    assert last.change == pytest.approx(0.08, abs=0.015)


def test_a_speed_up_never_fails_and_becomes_the_level():
    findings = replay(noisy(20) + noisy(3, 0.8, seed=1) + [1.0])
    assert [each.status for each in findings[20:]] == [Status.STEADY, Status.STEADY, Status.IMPROVED, Status.REGRESSED]
    assert findings[-1].baseline == pytest.approx(0.8, rel=0.02)


@pytest.mark.parametrize(
    ("freak", "place"), [each for each in product([0.1, 0.7, 1.4, 30], [0, 3, 12, 19]) if each != (0.1, 0)]
)
def test_one_freak_neither_blinds_the_gate_nor_fails_later_runs(freak, place):
    values = noisy(22)
    values[place] *= freak
    assert flags([*values, 1.07, 1.07])[place + 1 :] == [False] * (22 - place) + [True]


def test_an_accepted_run_is_guarded_at_once():
    tracker = Tracker()
    for run, value in enumerate([*noisy(20), 1.2]):
        tracker.observe(str(run), value)
    tracker.accept("accepted", 1.2)
    assert [tracker.observe(str(value), value).status for value in (1.21, 1.45)] == [Status.STEADY, Status.REGRESSED]


def test_identical_runs_tolerate_a_small_change():
    assert flags([2.0] * 10 + [2.01, 2.0, 2.06, 2.06])[10:] == [False, False, False, True]
    assert not any(flags([2.0] * 10 + [2.06] * 10, tolerance=0.05))


def test_where_higher_is_better_a_fall_regresses():
    last = replay([*noisy(20, 0.5), 0.4], lower_is_better=False)[-1]
    assert (last.status, last.change) == (Status.REGRESSED, pytest.approx(-0.2, abs=0.01))
    assert not any(flags([*noisy(20, 0.5), 0.6], lower_is_better=False))


@pytest.mark.parametrize("spike", [1.04, 1.06, 1.1])
def test_one_slow_run_is_suspect_and_the_next_settles_it(spike):
    history = noisy(20, noise=0.005)
    assert statuses([*history, spike, 1.0])[20:] == ["suspect", "steady"]
    assert statuses([*history, spike, 1.0], strict=True)[20:] == ["regressed", "steady"]
    first, second = replay([*history, spike, spike])[20:]
    assert (first.status, second.status, second.since, second.last_good) == ("suspect", "regressed", "20", "19")


@pytest.mark.parametrize("pair", [(1.1, 1.03), (1.03, 1.1), (1.03, 1.03)])
def test_a_second_slow_run_in_a_row_regresses_whatever_their_sizes(pair):
    for seed in range(40):
        assert statuses([*noisy(20, noise=0.005, seed=seed), *pair])[-1] == "regressed"


@pytest.mark.parametrize("history", [5, 10, 30])
def test_a_jump_of_a_fifth_fails_at_once(history):
    assert all(flags([*noisy(history, seed=seed), 1.2])[-1] for seed in range(40))


def test_spikes_that_come_often_raise_no_alarm_and_hide_no_lasting_slowdown():
    history = [value * (1.08 if run % 7 == 3 else 1) for run, value in enumerate(noisy(42, noise=0.005))]
    assert not any(flags([*history, 1.08, 1.08, 1.0]))
    assert flags([*history, *[1.08] * 4])[-1]


def in_two_modes(count, seed):
    rng = random.Random(seed)
    return [value * rng.choice([1.0, 1.1]) for value in noisy(count, noise=0.004, seed=seed)]


def test_two_modes_are_noise_and_a_shift_of_both_that_is_smaller_than_their_gap_is_caught():
    assert share(flag for seed in range(40) for flag in flags(in_two_modes(50, seed))) < 0.02
    slowed = (in_two_modes(30, seed) + [1.03 * each for each in in_two_modes(5, -seed)] for seed in range(1, 41))
    assert share(flags(values)[-1] for values in slowed) >= 0.9


@pytest.mark.parametrize("place", [0, 2, 8, 20])
@pytest.mark.parametrize("count", [1, 2, 3, 4])
@pytest.mark.parametrize("luck", [0.9, 0.95])
def test_a_few_lucky_runs_do_not_become_the_baseline(place, count, luck):
    values = noisy(40, noise=0.004)
    values[place : place + count] = [luck * value for value in values[place : place + count]]
    findings = replay(values)
    assert Status.REGRESSED not in [finding.status for finding in findings]
    assert findings[-1].baseline == pytest.approx(1, abs=0.005)


def test_a_small_speed_up_that_lasts_becomes_the_level():
    findings = replay(noisy(30) + noisy(12, 0.9, seed=1) + [1.0, 1.0])
    assert next((each.status, each.since) for each in findings if each.since) == ("improved", "30")
    assert findings[-1].status is Status.REGRESSED


@pytest.mark.parametrize(("min_runs", "good"), [(5, 2), (5, 3), (5, 4), (3, 2), (10, 2), (10, 7), (40, 2), (40, 6)])
@pytest.mark.parametrize("slowdown", [1.2, 2.0])
def test_a_slowdown_in_the_first_runs_is_reported_once_there_are_enough(min_runs, good, slowdown):
    findings = replay(noisy(good, noise=0.004) + noisy(45, slowdown, noise=0.004, seed=1), min_runs=min_runs)
    assert {(each.status, each.since) for each in findings[min_runs + 1 :]} == {(Status.REGRESSED, str(good))}


def test_a_jump_starts_at_the_slow_run_before_it_that_came_too_early_to_be_judged():
    assert replay([1.0, 1.01, 0.99, 1.0, 1.17, 1.21])[-1].since == "4"


def test_two_first_runs_that_are_less_than_a_fifth_faster_are_no_baseline():
    assert not any(flags([0.87, 0.87, *noisy(20, noise=0.004)]))


def test_a_second_regression_has_its_own_first_run_and_ends_by_itself():
    findings = replay(noisy(20) + noisy(6, 1.1, seed=1) + noisy(4, 1.35, seed=2) + noisy(3, 1.1, seed=3) + [1.0])
    second = findings[29]
    assert (second.since, second.last_good, second.on_top_of) == ("26", "25", ("20",))
    assert (second.change, second.added) == pytest.approx((0.35, 1.35 / 1.1 - 1), abs=0.025)
    assert (findings[32].status, findings[32].since, findings[32].on_top_of) == (Status.REGRESSED, "20", ())
    assert findings[33].status is Status.RECOVERED


@pytest.mark.parametrize("slow_runs", [3, 30])
@pytest.mark.parametrize("was", [1.06, 1.3])
def test_a_regression_that_shrinks_below_the_tolerance_ends(was, slow_runs):
    values = noisy(20, noise=0.004) + noisy(slow_runs, was, 0.004, seed=1) + noisy(12, 1.038, 0.004, seed=2)
    found = flags(values, tolerance=0.05)
    assert (found[-13], any(found[-11:])) == (True, False)


@pytest.mark.parametrize(("noise", "tolerance"), [(0.01, 0.01), (0.05, 0.01), (0.01, 0.05)])
def test_the_change_that_it_says_it_would_catch_is_mostly_caught(noise, tolerance):
    def is_caught(seed, share_of_it):
        values = noisy(35, noise=noise, seed=seed)
        change = share_of_it * replay(values[:30], tolerance=tolerance)[-1].detectable
        return any(flags([*values[:30], *(each * (1 + change) for each in values[30:])], tolerance=tolerance)[30:])

    assert share(is_caught(seed, 1) for seed in range(60)) >= 0.7
    assert share(is_caught(seed, 0.4) for seed in range(60)) <= 0.3


def test_only_noise_makes_a_history_too_coarse():
    assert [replay(noisy(30, noise=noise))[-1].coarse for noise in (0.01, 0.05)] == [False, True]
    assert not replay(noisy(30), tolerance=0.2)[-1].coarse


@given(st.lists(st.sampled_from([1e-300, 0.5, 1.0, 1.0, 1.001, 1.03, 2.0, 1e300]), max_size=90))
def test_any_series_is_judged_and_its_best_run_so_far_never_fails(values):
    for run, flag in enumerate(flags(values)):
        assert not flag or values[run] > min(values[:run])


@pytest.mark.parametrize("mended", [[1.7, 1.3, 1], [1.4, 1, 1.7, 1]])
def test_regressions_that_were_soon_mended_do_not_become_noise(mended):
    *_, last = replay([1, 1, 1, *mended, 1.5], min_runs=3)

    assert (last.status, last.baseline) == (Status.REGRESSED, pytest.approx(1))


@pytest.mark.parametrize(
    "history",
    [[1], [1, 1.05, 0.95], noisy(30, noise=0.25), [1, 1.5, 0.7, 1, 1.4, 0.7]],
    ids=["one", "young", "noisy", "wild"],
)
@pytest.mark.parametrize("slow", [2.1, 4.43])
def test_no_noise_excuses_twice_the_baseline_twice_in_a_row(history, slow):
    first, *later = statuses([*history, *noisy(12, slow)])[len(history) :]

    assert first != "steady"
    assert set(later) == {"regressed"}


@pytest.mark.parametrize(("slow", "status"), [(1.525, Status.REGRESSED), (1.2, Status.SUSPECT)])
def test_no_noise_excuses_one_run_at_twice_the_slowest_before_it(slow, status):
    assert replay([0.5197, 0.5228, 0.6594, slow], min_runs=3)[-1].status is status


@pytest.mark.parametrize("slow", [1.25, 2, 5])
@pytest.mark.parametrize("every", [2, 3, 7])
def test_a_much_slower_mode_that_appears_later_regresses_until_it_is_accepted(slow, every):
    tracker, values = Tracker(), [value * (slow if run % every == 0 else 1) for run, value in enumerate(noisy(42))]
    for run, value in enumerate(noisy(20, seed=1)):
        tracker.observe(f"old {run}", value)

    def failing():
        return [tracker.observe(str(run), value).status is Status.REGRESSED for run, value in enumerate(values)]

    assert failing() == [value > 1.1 for value in values]
    tracker.accept("accepted", slow)
    assert not any(failing()) or every > 3  # Three fast runs in a row are a new level.


def test_no_red_run_is_faster_than_its_baseline():
    for seed in range(30):
        for each in replay(noisy(30, seed=seed) + noisy(30, 1.02, seed=-seed - 1)):
            assert each.status is not Status.REGRESSED or (each.value > each.baseline and each.change > 0)


def test_an_early_regression_that_is_more_than_fixed_does_not_come_and_go():
    values = [
        value for level, runs in ((3.4, 2), (18, 8), (1.33, 5), (1.425, 8)) for value in noisy(runs, level, 0.005)
    ]

    assert sum(before != now for before, now in pairwise(flags(values)[10:])) <= 1


def test_one_fast_run_passes_and_does_not_split_a_regression_and_two_end_it():
    findings = replay([*noisy(30), 1.2, 1.2, 1.0, 1.2, 1.0, 1.2, 1.0, 1.0, 1.2])[30:]

    assert [each.since for each in findings] == ["30", "30", None, "30", None, "30", None, None, "38"]


def test_a_new_level_gets_its_own_noise():
    assert flags([*noisy(30, 4, 0.07), *noisy(5, 1.85, 0.003), *noisy(4, 1.96, 0.003)])[-1]


@pytest.mark.parametrize(("later", "fails"), [(0.9, False), (1.3, True)])
def test_a_change_below_the_least_is_tolerated(later, fails):
    assert flags([0.2] * 8 + [later] * 3, least_change=1.0)[-1] == fails


@pytest.mark.parametrize("slow", [1.3, 3])
def test_an_accepted_run_that_was_not_repeated_excuses_nothing_later(slow):
    tracker = Tracker()
    for run, value in enumerate([*noisy(10), slow, *noisy(20, seed=1)]):
        (tracker.accept if value == slow else tracker.observe)(str(run), value)

    assert tracker.observe("later", slow).status is Status.REGRESSED


def test_after_a_partial_fix_a_further_slowdown_is_a_new_regression():
    last = replay(noisy(20) + noisy(12, 1.6, seed=1) + noisy(5, 1.1, seed=2) + noisy(2, 1.35, seed=3))[-1]

    assert (last.since, last.on_top_of) == ("37", ("20",))
