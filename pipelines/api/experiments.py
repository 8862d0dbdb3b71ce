"""Planning an A/B or a bisection."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from components.campaigns.experiments import planning
from components.campaigns.experiments.planning import Budget
from components.core.blobs.base import Blobs
from components.core.errors import BadInputError
from components.core.outcome import Outcome
from components.gate.changes import describe_changes
from components.images import git
from components.spec.load import load_spec
from components.spec.model import Spec
from components.store.campaign import Plan
from components.store.experiment_result import Spending
from components.store.result import Result
from components.store.run import Run
from pipelines.api.results import find_result
from pipelines.engines.base import StepsRun
from pipelines.engines.registry import open_engine
from pipelines.engines.submission import validate_variants

_SETTINGS = ("env", "workload", "hardware", "target")


@dataclass(frozen=True)
class Planned:
    spec: Spec
    plan: Plan

    @property
    def most(self) -> Spending:
        return planning.most_spending(self.spec, self.plan)


@dataclass(frozen=True, kw_only=True)
class SideWords:
    overrides: Sequence[str] = ()
    revision: str | None = None


def plan_ab(spec: str, overrides: Sequence[str], a: SideWords, b: SideWords, budget: Budget) -> Planned:
    if b.revision and not a.revision:
        raise BadInputError("--head needs --base, the revision to compare it with.")
    sides = []
    for side in (a, b):
        loaded = load_spec(spec, [*overrides, *side.overrides])
        sides.append(planning.at_revision(loaded, side.revision) if side.revision else loaded)
    own, plan = planning.plan_ab(sides[0], sides[1], budget)
    notes = ["The sides have the same settings and revision, so this measures only noise."] * (sides[0] == sides[1])
    return _with_notes(own, plan, notes + _changed_spec_file(spec, *(side.image.revision for side in sides)))


def plan_bisection(spec: str, overrides: Sequence[str], good: str, bad: str, budget: Budget) -> Planned:
    loaded = load_spec(spec, overrides)
    plan = planning.plan_bisection(loaded, good, bad, budget)
    return _with_notes(loaded, plan, _changed_spec_file(spec, plan.old, plan.new))


def plan_bisection_of_run(blobs: Blobs, run: str, overrides: Sequence[str], budget: Budget) -> Planned:
    """From the last good run to the first bad one, with the spec of this run."""
    try:
        result = find_result(blobs, run)
    except BadInputError as error:
        raise BadInputError(f"{error} A spec needs --good and --bad.") from None
    if (since := result.comparison.changed_since) is None or not _is_bad(result):
        raise BadInputError(
            f"Run {result.run_id} is {result.outcome}, and has no range from a good run to a bad one. "
            "Give a spec, with --good and --bad."
        )
    first_bad = next((each.since for each in result.comparison.metrics.values() if each.last_good == since), None)
    good, bad = (_commit_of(find_result(blobs, each)) for each in (since, first_bad or result.run_id))
    if good == bad:
        raise BadInputError(
            f"The last good run and the first bad one both ran commit {good[:12]}, so no commit is the cause. "
            f"`meshmark compare {since} {result.run_id}` shows what else changed."
        )
    spec = load_spec(Run(blobs, result.run_id).uri("spec.json"), [f"results={blobs.uri()}", *overrides], site="")
    if (spec.image.source or "").startswith(blobs.uri("sources")):  # It was uploaded, from here as far as is known.
        spec = spec.with_image(source=".")
    settings = [each for each in result.comparison.changes if each.what.partition(".")[0] in _SETTINGS]
    note = f"Every commit runs with this run's spec, which has changed too: {describe_changes(settings)}."
    return _with_notes(spec, planning.plan_bisection(spec, good, bad, budget), [note] * bool(settings))


def _with_notes(spec: Spec, plan: Plan, notes: list[str]) -> Planned:
    return Planned(spec, plan.model_copy(update={"notes": notes}))


def _changed_spec_file(spec: str, old: str | None, new: str | None) -> list[str]:
    """A note, since a revision brings its program, and not its spec."""
    if not (
        old and git.output(Path.cwd(), "diff", "--name-only", "--diff-filter=M", old, *filter(None, [new]), "--", spec)
    ):
        return []
    return [
        f"{spec} differs between the revisions, but all run with it as it is now. "
        "To compare two settings, use `meshmark ab` with -a and -b."
    ]


def check_experiment(planned: Planned, engine: str) -> list[str]:
    """Refuses one that cannot work on this engine, and returns the settings that it lacks."""
    if open_engine(engine, planned.spec).steps_run is StepsRun.HERE:
        return []
    return validate_variants(open_engine(engine, planned.spec), planned.plan.variants, dry_run=True)


def _is_bad(result: Result) -> bool:
    return result.comparison.is_suspect or result.outcome in (Outcome.REGRESSED, Outcome.FAILED, Outcome.INVALID)


def _commit_of(result: Result) -> str:
    if (commit := result.environment.commit) is None:
        raise BadInputError(f"Run {result.run_id} recorded no commit. Give a spec, with --good and --bad.")
    return commit
