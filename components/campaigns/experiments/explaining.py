"""Once an experiment has found a slowdown: the profiled trials that it adds, and the causes in its result."""

from collections.abc import Callable, Sequence
from statistics import median
from typing import Any

from components.campaigns.experiments.findings import Findings
from components.campaigns.experiments.measurements import Tried
from components.campaigns.experiments.scales import work_of
from components.campaigns.policy import FinishedTrial
from components.measure.causes.explain import Slowdown, Worse
from components.measure.causes.programs import same_program
from components.measure.causes.side import Side
from components.spec.metrics import ELAPSED, FROM_STEP_TIME, STEP_TIME
from components.store.campaign import Plan
from meshmark.results.experiment import MetricChange, Verdict


def slowdown_of(found: Findings, tried: Sequence[Tried], trials: Sequence[FinishedTrial]) -> Slowdown | None:
    """None unless the verdict is that steps take longer."""
    metrics: dict[str, MetricChange] = found.fields.get("metrics", {})
    if found.fields["verdict"] not in (Verdict.SLOWER, Verdict.FOUND) or found.metric not in metrics:
        return None
    slower = [
        Worse(name, each.a, each.change, each.interval[0])
        for name in (found.metric, ELAPSED)
        if (each := metrics.get(name)) and each.verdict is Verdict.SLOWER and each.allowed is None
    ]
    if metrics[found.metric].is_unsteady or not slower or slower[0].name != found.metric:
        return None
    works = work_of([next(each for own, each in tried if own == name and each.metrics) for name in found.compared])
    before = _side(found.compared[0], found, trials)
    after = _side(found.compared[1], found, trials, works[1] / works[0] if works else 1)
    if slower[-1].name in FROM_STEP_TIME:
        slower += _with_bursts(slower[-1], before, after)
    return Slowdown.of(before, after, slower)


def _with_bursts(worse: Worse, before: Side, after: Side) -> list[Worse]:
    """The elapsed time's change, if every later trial has more time outside its median step than any earlier one.

    The median can settle an experiment before the elapsed time does, and it misses what only some steps pay for.
    """
    if not all({STEP_TIME, ELAPSED} <= each.metrics.keys() for each in (*before.results, *after.results)):
        return []
    old, new = (
        [(each.metrics[ELAPSED] - each.metrics[STEP_TIME]) / side.work for each in side.results]
        for side in (before, after)
    )
    if (least := min(new) - max(old)) <= 0:
        return []
    step, elapsed = (median(each.metrics[name] for each in before.results) for name in (STEP_TIME, ELAPSED))
    change = (step * worse.change + median(new) - median(old)) / elapsed
    return [Worse(ELAPSED, elapsed, change, (step * worse.least + least) / elapsed)]


def next_to_profile(
    slowdown: Slowdown, variants: Sequence[str], trials: Sequence[FinishedTrial], has_room: Callable[[int], bool]
) -> str | None:
    """Each side gets one try. The first's is of no use without the second's."""
    tried = {variant: result for variant, result in trials if result.profiled}
    left = [each for each in variants if each not in tried]
    is_useful = all(each.outcome.is_sound and each.step_parts for each in tried.values()) and tried.keys() <= {
        *variants
    }
    return left[0] if left and is_useful and has_room(len(left)) and slowdown.is_worth_profiling else None


def explained(
    plan: Plan, found: Findings, slowdown: Slowdown | None, trials: Sequence[FinishedTrial]
) -> dict[str, Any]:
    """Fields of the result."""
    if slowdown is None:
        sides = [_side(each, found, trials) for each in found.compared]
        return {"same_program": same_program(*sides)} if sides and all(each.results for each in sides) else {}
    headline = slowdown.headline(causes := slowdown.causes())
    if plan.kind == "bisect":
        headline = f"{plan.label(found.compared[1])} is s{headline[1:]}"
    return {"causes": causes, "same_program": slowdown.same_program, "reason": f"{headline} {found.fields['reason']}"}


def _side(variant: str, found: Findings, trials: Sequence[FinishedTrial], work: float = 1) -> Side:
    own = [result for name, result in trials if name == variant and result.outcome.is_sound]
    judged = [each for each in own if not each.profiled and each.run_id not in found.left_out]
    return Side(judged, next((each for each in own if each.profiled), None), work)
