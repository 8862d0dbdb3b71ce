"""What an experiment concludes from given results."""

import pytest

from benchmarks._trials import STEP_TIME, in_a_line
from components.campaigns.experiments.planning import Budget, plan_ab
from components.campaigns.experiments.policy import FinishedTrial, conclude
from components.spec.load import load_spec
from components.spec.model import Spec
from components.store.campaign import Criterion, Plan
from meshmark.results.run import AttemptResult, HardwareResult, Result

NOW = "2026-01-01T00:00:00Z"
HUNG = AttemptResult(attempt=0, started_at=NOW, ended_at=NOW, cause="total-limit", reason="")
BISECTION = {"kind": "bisect", "old": "0", "new": "4", "commits": in_a_line(4)}


def ended(outcome="passed", attempts=(), **metrics):
    return {"outcome": outcome, "attempts": list(attempts), "metrics": {"wall_time_s": 1.0, **metrics}}


def result_of(run_id, ending):
    fixed = {"name": "toy", "reason": "Why.", "started_at": NOW, "ended_at": NOW, "report": "", "spec": {}}
    return Result(run_id=run_id, hardware=HardwareResult(**Spec().machines.to_json()), **fixed, **ending)


def concluded(run, **changes):
    """The result, and the variants that ran. `run` gives what a trial of a variant ends in."""
    usual = {"kind": "ab", "old": "a", "new": "b", "criteria": STEP_TIME, "max_pairs": 12, "max_trials": 28}
    plan, trials = Plan(variants={}, **usual | changes), []
    while variant := (found := conclude("e", "toy", plan, trials)).next_variant:
        trials.append(FinishedTrial(variant, result_of(f"e-{len(trials)}", run(variant))))
    return found.result, "".join(variant for variant, _ in trials)


def test_one_side_is_not_paid_for_again_and_again_while_the_other_gets_no_machines():
    result, ran = concluded({"a": ended(step_time_s=1), "b": ended("unavailable")}.get)

    assert (result.interrupted, ran) == ("unavailable", "abab")


def test_a_side_that_hangs_runs_twice_although_a_cost_limit_is_far():
    result, ran = concluded({"a": ended("failed", [HUNG], cost=1)}.get, max_cost=1000)

    assert (ran, result.reason[:14]) == ("aa", "A does not run")


def test_a_bad_end_that_fails_now_and_then_is_not_said_to_have_broken_it():
    bad = iter([ended(step_time_s=1.2), *[ended("failed")] * 3])

    result, _ = concluded(lambda commit: next(bad) if commit == "4" else ended(step_time_s=1), **BISECTION)

    assert ("broke it" in result.reason, result.culprit) == (False, None)


@pytest.mark.parametrize(("seconds", "verdict"), [(1, "inconclusive"), (2, "slower")])
def test_b_is_not_the_same_if_it_lacks_a_gated_metric(seconds, verdict):
    criteria = STEP_TIME | {"mfu": Criterion(lower_is_better=False, tolerance=0.01)}

    result, ran = concluded(
        {"a": ended(step_time_s=1, mfu=0.5), "b": ended(step_time_s=seconds)}.get, criteria=criteria
    )

    assert (result.verdict, len(ran), any("mfu" in note for note in result.notes)) == (verdict, 6, True)


def timed(step, elapsed, **more):
    return ended(step_time_s=step, elapsed_per_step_s=elapsed, **more)


@pytest.mark.parametrize("gate", ["null", "step_time_s"])
@pytest.mark.parametrize(
    ("a", "b", "verdict", "change"),
    [
        (timed(1, 1), timed(1, 1.8), "slower", 0.8),
        (timed(1, 1), timed(1, 1.03), "same", 0),
        (timed(1, 1), timed(1.03, 1.03), "slower", 0.03),
        (timed(1, 1), timed(0.05, 1), "same", 0),
        (timed(1, 1), timed(1.5, 1), "same", 0),
        (timed(1, 1), timed(0.5, 1.5), "slower", 0.5),
        (timed(1, 1, tokens_per_s=1000), timed(2, 2, tokens_per_s=2000), "faster", -0.5),
        (timed(1, 1, tflops_per_device=4), timed(0.5, 0.5, tflops_per_device=2), "slower", 1),
        (timed(1, 1, tflops_per_device=3), timed(3, 3, tflops_per_device=1, tokens_per_s=4096), "slower", 2),
        (ended(program_time_s=0.5), ended(program_time_s=3), "slower", 5),
        (ended(program_time_s=0.5), ended(program_time_s=1.2), "same", 1.4),
        (ended(step_time_s=1, program_time_s=10), ended(step_time_s=1, program_time_s=30), "slower", 2),
    ],
)
def test_an_ab_goes_by_the_clock_and_by_the_rate(gate, a, b, verdict, change):
    spec = load_spec("workload: {kind: command, command: x}", [f"gate.history={gate}"])

    result, _ = concluded({"a": a, "b": b}.get, criteria=plan_ab(spec, spec, Budget())[1].criteria)

    assert (result.verdict, result.change) == (verdict, pytest.approx(change))


def test_a_bisection_finds_a_slowdown_that_only_the_clock_shows():
    spec = load_spec("workload: {kind: command, command: x}")
    criteria = plan_ab(spec, spec, Budget())[1].criteria

    result, _ = concluded(lambda commit: timed(1, 1 + (commit >= "3")), criteria=criteria, **BISECTION)

    assert result.culprit == "3"


@pytest.mark.parametrize(
    ("elapsed", "size"),
    [([1.4, 1.6, 1.9], "600 ms a step (+60%)"), ([1.1, 1.3, 1.5], "200 ms a step (+20%)")],
    ids=["in every trial", "by chance"],
)
def test_a_slowdown_includes_bursts_although_the_median_step_settled_it(elapsed, size):
    spec, slow = load_spec("workload: {kind: command, command: x}"), iter(elapsed)

    result, ran = concluded(
        lambda side: timed(1, 1) if side == "a" else timed(1.2, next(slow)),
        criteria=plan_ab(spec, spec, Budget())[1].criteria,
    )

    assert (len(ran), result.metrics["elapsed_per_step_s"].verdict) == (6, "inconclusive")
    assert result.reason.startswith(f"Slower by {size}")


def test_a_culprit_has_the_size_of_its_bursts_too():
    result, _ = concluded(lambda commit: timed(1.2, 1.6) if commit >= "3" else timed(1, 1), **BISECTION)

    assert "is slower by 600 ms a step (+60%)" in result.reason
