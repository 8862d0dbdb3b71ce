"""From specs and revisions to an experiment's plan. Nothing here runs anything."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from components.campaigns.experiments.commit_graph import CommitGraph
from components.core.errors import BadInputError
from components.images import git
from components.images.repository import open_repository, work_tree
from components.reports.experiment import describe_spending
from components.spec.image import source_kind
from components.spec.metrics import ELAPSED, PROGRAM_TIME, STEP_TIME, metric
from components.spec.model import Spec
from components.store.campaign import Criterion, Plan, Variant
from components.store.experiment_result import Spending

MAX_PAIRS = 12
# For trials that fail, or get no machines.
_SPARE_TRIALS = 4
_TRIALS_A_HALVING = 6
_NO_REVISIONS = (
    "Revisions are those of your own program, and this spec would run the same thing at every one. "
    "On the local target, set workload.kind=command. Elsewhere, set image.source, and leave image.ref out."
)


@dataclass(frozen=True, kw_only=True)
class Budget:
    max_pairs: int = MAX_PAIRS
    max_trials: int | None = None
    max_cost: float | None = None

    @classmethod
    def of_confirmation(cls, spec: Spec) -> "Budget":
        return cls(max_trials=spec.gate.confirm_max_trials, max_cost=spec.gate.confirm_max_cost)

    @property
    def trials_of_ab(self) -> int:
        return self.max_trials or 2 * self.max_pairs + _SPARE_TRIALS


def plan_ab(a: Spec, b: Spec, budget: Budget) -> tuple[Spec, Plan]:
    """The experiment's own spec is B's."""
    if a.results != b.results or a.engine != b.engine:
        raise BadInputError("The sides of an A/B share results and engine. Give those keys before -a and -b.")
    differing = {key for key in a.image.ignored_keys(a) + b.image.ignored_keys(b) if _value(a, key) != _value(b, key)}
    if differing:
        raise BadInputError(
            f"The sides differ in {' and '.join(sorted(differing))}, which would have no effect here, so they would "
            "compare as equal. The local target runs this machine's software, or a revision of a `command`. "
            "Elsewhere, image.ref wins over every other key."
        )
    a, b = _pinned(a), _pinned(b)
    plan = ab_plan(Variant(spec=a), Variant(), [a, b], budget)
    if a.image.revision and a.image.source == b.image.source and b.image.takes_revision(b):
        with open_repository(b) as repository:
            plan = plan.model_copy(update={"commits": repository.commits(a.image.revision, b.image.revision or "HEAD")})
    return b, plan


def ab_plan(a: Variant, b: Variant, specs: list[Spec], budget: Budget) -> Plan:
    return Plan(
        kind="ab",
        old="a",
        new="b",
        variants={"a": a, "b": b},
        criteria=_criteria(specs[-1]),
        folder=working_directory(specs),
        **_limits(specs, budget, budget.trials_of_ab),
    )


def plan_bisection(spec: Spec, good: str, bad: str, budget: Budget) -> Plan:
    with open_repository(at_revision(spec, "HEAD")) as repository:
        good, bad = repository.resolve(good), repository.resolve(bad)
        commits = repository.commits(good, bad)
    if not commits:
        raise BadInputError(f"The good revision, {good[:12]}, has all that the bad one has. Are they swapped?")
    if not CommitGraph(commits).line(good, bad):
        raise BadInputError(
            f"The bad revision does not descend from the good one. Try `git merge-base {good[:12]} {bad[:12]}` as good."
        )
    # Enough for two slowdowns: the ends, and for each its halvings, its parent and both its sides.
    usual = 7 * 2 * budget.max_pairs + 2 * _TRIALS_A_HALVING * math.ceil(math.log2(len(commits)))
    ids = dict.fromkeys(each for commit in commits for each in (*commit.parents, commit.id))
    return Plan(
        kind="bisect",
        old=good,
        new=bad,
        variants={commit: Variant(revision=commit) for commit in ids},
        criteria=_criteria(spec),
        commits=commits,
        folder=working_directory([spec]),
        **_limits([spec], budget, usual),
    )


def at_revision(spec: Spec, revision: str) -> Spec:
    """`revision` is anything that git understands."""
    if not spec.image.takes_revision(spec):
        raise BadInputError(_NO_REVISIONS)
    with open_repository(spec) as repository:
        pinned = spec.with_image(revision=repository.resolve(revision))
    if spec.target.is_local and source_kind(spec.image.source or ".") != "git":
        _refuse_paths_into_work_tree(spec)
    return pinned


def most_spending(spec: Spec, plan: Plan) -> Spending:
    """If every trial ran until `limits.total`."""
    specs = [plan.variants[name].spec_in(spec) for name in (plan.old, plan.new)]
    return _most_spending(specs, plan.max_trials or 0, plan.max_cost)


def most_confirmation_spending(spec: Spec) -> Spending:
    budget = Budget.of_confirmation(spec)
    return _most_spending([spec], budget.trials_of_ab, budget.max_cost)


def confirmation_warnings(spec: Spec) -> list[str]:
    """For a plan or a dry run of a run."""
    if not spec.gate.confirm:
        return []
    most = describe_spending(most_confirmation_spending(spec))
    return [f"gate.confirm may add {most}. gate.confirm_max_trials and gate.confirm_max_cost lower that."]


def _most_spending(specs: list[Spec], trials: int, max_cost: float | None) -> Spending:
    hours = [each.machines.total_hosts * each.limits.total / 3600 for each in specs]
    prices = [each.hardware.price_per_host_hour for each in specs]
    costs = [trials * each * price for each, price in zip(hours, prices, strict=True) if price is not None]
    cost = min(max(costs), max_cost or math.inf) if len(costs) == len(specs) else None
    return Spending(trials=trials, host_hours=trials * max(hours), cost=cost)


def _pinned(spec: Spec) -> Spec:
    """A branch may move between two trials."""
    is_used = spec.image.is_from_git and spec.image.takes_revision(spec)
    return at_revision(spec, spec.image.revision or "HEAD") if is_used else spec


def working_directory(specs: list[Spec]) -> str | None:
    """If what the trials run depends on it."""
    for spec in specs:
        source = spec.image.source or "."
        is_on_disk = spec.image.takes_revision(spec) and source_kind(source) == "disk"
        if is_on_disk and (spec.target.is_local or not Path(source).expanduser().is_absolute()):
            return str(Path.cwd())
    return None


def _value(spec: Spec, key: str) -> Any:
    return getattr(spec.image, key.removeprefix("image."))


def _criteria(spec: Spec) -> dict[str, Criterion]:
    """The gate's metrics."""
    gate, own = spec.gate, spec.own_metrics
    names = [*(gate.history or [STEP_TIME]), *[ELAPSED] * (gate.judges_speed or not gate.history)]
    criteria = {
        name: Criterion(
            lower_is_better=own[name].better == "lower" if name in own else bool(metric(name).lower_is_better),
            tolerance=gate.tolerance_of(name),
        )
        for name in names
    }
    # It stands in where the trials have no elapsed time a step, or none of the others.
    stand_in = Criterion(lower_is_better=True, tolerance=gate.tolerance_of(PROGRAM_TIME), is_required=False)
    return criteria | {PROGRAM_TIME: criteria.get(PROGRAM_TIME, stand_in)}


def _limits(specs: list[Spec], budget: Budget, usual_trials: int) -> dict[str, Any]:
    for spec in specs:
        if budget.max_cost is not None and spec.hardware.price_per_host_hour is None:
            raise BadInputError("--max-cost needs a price. Set hardware.price_per_host_hour, or use --max-trials.")
        if getattr(spec.workload, "checkpoint_dir", None):
            raise BadInputError("Each trial would resume the last one's checkpoint. Set workload.checkpoint_dir=null.")
    return {"max_pairs": budget.max_pairs, "max_trials": budget.max_trials or usual_trials, "max_cost": budget.max_cost}


def _refuse_paths_into_work_tree(spec: Spec) -> None:
    top, command = work_tree(spec), getattr(spec.workload, "command", ())
    for text in [*([command] if isinstance(command, str) else command), *spec.env.values()]:
        for path in re.findall(rf"{re.escape(str(top))}(?![\w.-])[^\s:;'\"]*", text):
            if git.output(top, "ls-files", "--", path):
                raise BadInputError(
                    f"The spec names {path}, so every revision would run your working copy of it. Give a relative path."
                )
