"""A/B runs and bisection: planning one, seeing it to a result, and resuming it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from components.campaigns.driver import state_of
from components.campaigns.experiments import planning
from components.campaigns.experiments.planning import Budget
from components.core.blobs.base import Blobs, DamagedError, StoreError
from components.core.blobs.store import open_blobs
from components.core.errors import BadInputError, MeshmarkError
from components.core.outcome import Outcome
from components.core.text import near_match
from components.gate.changes import describe_changes
from components.images import git
from components.reports.experiment import render_experiment_markdown
from components.run.teardown import note_idle_hosts, why_abandoned
from components.spec.load import load_spec
from components.spec.model import Spec
from components.store.experiment import Experiment, Plan, driven_as
from components.store.experiment_result import ExperimentResult, Spending
from components.store.ledger import Ledger
from components.store.result import Result
from components.store.run import Run
from pipelines.api.results import find_result
from pipelines.api.run import Display, new_run_id
from pipelines.engines.base import StepsRun
from pipelines.engines.experiments import stop_experiment, validate_experiment
from pipelines.engines.registry import LOCAL, open_engine, open_remote_engine
from pipelines.engines.signals import interruptible, noting_signals
from pipelines.engines.stopping import engine_of, why_pipeline_is_gone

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
        spec = planning.with_image(spec, source=".")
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
    return validate_experiment(open_remote_engine(engine, planned.spec), planned.plan, dry_run=True)


def start_experiment(planned: Planned, engine: str, display: Display, *, detach: bool = False) -> ExperimentResult:
    opened, blobs = open_engine(engine, planned.spec), open_blobs(planned.spec.results)
    with interruptible("preparing the experiment", received=[]):
        spec, plan = opened.prepare_experiment(planned.plan, blobs)
    experiment = Experiment(blobs, new_run_id(plan.kind))
    experiment.create("plan.json", plan.model_copy(update={"engine": engine}))
    experiment.open(spec, opened.owner())
    return _drive(experiment, engine, display, detach=detach)


def resume_experiment(
    experiment: Experiment,
    display: Display,
    *,
    detach: bool = False,
    max_trials: int | None = None,
    max_cost: float | None = None,
) -> ExperimentResult:
    """On the engine that it had. One that has its answer is left as it is."""
    plan = experiment.plan
    driven = Run(experiment.blobs, plan.confirms) if plan.confirms else experiment
    is_awaited = isinstance(driven, Run) and not (driven.result() or driven.halted())
    if (result := experiment.result()) and not (result.interrupted or is_awaited or max_trials or max_cost):
        return result
    if max_cost and experiment.spec.hardware.price_per_host_hour is None:
        raise BadInputError(f"{experiment.id} has no hardware.price_per_host_hour. Use --max-trials.")
    if plan.confirms and not is_awaited:
        raise BadInputError(
            f"Run {driven.id} has ended, so nothing is left to confirm. `meshmark ab` compares two sides."
        )
    if _is_driven(driven_as(driven)):
        raise BadInputError(f"{experiment.id} is still under way. `meshmark cancel {driven.id}` stops it.")
    if plan.folder not in (None, str(Path.cwd())):
        raise BadInputError(f"{experiment.id} runs the code in the folder where it began. Run `cd {plan.folder}`.")
    engine = plan.engine or engine_of(driven) or LOCAL
    if detach and engine == LOCAL:
        raise BadInputError("--detach is for an experiment on a remote engine. This one lives in this process.")
    experiment.change_limits(max_trials=max_trials, max_cost=max_cost)
    experiment.reopen(open_engine(engine, experiment.spec).owner())
    return _drive(experiment, engine, display, detach=detach)


def experiment_named(blobs: Blobs, text: str) -> Experiment | None:
    """By its id, or by a start that fits only one. A run of that whole id comes first."""
    fitting = [name for name in blobs.children(Experiment.folder) if text and name.startswith(text)]
    found = None if Run.named(blobs, text) else Experiment.named(blobs, fitting[0] if len(fitting) == 1 else text)
    return found if found and (found.id == text or "-" in text) else None


def experiment_to_cancel(blobs: Blobs, text: str) -> Experiment | None:
    """`latest` also means an experiment that is under way, unless a run was started after it."""
    if text != "latest":
        return experiment_named(blobs, text)
    started = [*Experiment.unfinished(blobs), *(run for run in Run.unfinished(blobs) if not run.is_trial())]
    with suppress(DamagedError):
        newest = max((each for each in started if each.exists()), key=lambda each: each.opening.at, default=None)
        return newest if isinstance(newest, Experiment) and not newest.plan.confirms else None
    return None


def find_experiment(blobs: Blobs, text: str) -> Experiment:
    """By its id, or `latest`."""
    known = [each for name in blobs.children(Experiment.folder) if (each := Experiment.named(blobs, name))]
    if found := [each for each in known if text in ("latest", each.id)]:
        return max(found, key=lambda each: each.opening.at)
    hint = near_match(text, [each.id for each in known])
    raise BadInputError(f"There is no experiment {text} in {blobs.uri()}.{hint} --results names another store.")


def experiment_result(experiment: Experiment) -> ExperimentResult:
    """Of one that is under way, what is known so far."""
    if result := experiment.result():
        return result
    result = state_of(experiment).result
    if (owner := experiment.opening.owner) and owner.is_gone() and not result.interrupted:
        reason = result.reason.replace("It is under way.", "Its process was killed.")
        return result.model_copy(update={"interrupted": Outcome.UNAVAILABLE, "reason": reason})
    return result


def experiment_markdown(experiment: Experiment) -> str:
    stored = experiment.blobs.read(experiment.name("summary.md")) if experiment.result() else None
    return (
        stored.decode(errors="replace")
        if stored
        else render_experiment_markdown(experiment_result(experiment), experiment.plan.commits)
    )


def cancel_experiment(experiment: Experiment) -> ExperimentResult:
    if experiment.is_closed():
        return experiment_result(experiment)
    with suppress(StoreError):  # Stopping the hosts comes first.
        if why_abandoned(experiment):
            note_idle_hosts(experiment)
    return stop_experiment(experiment, Outcome.CANCELLED, "Stopped by `meshmark cancel`.")


def _drive(experiment: Experiment, engine: str, display: Display, *, detach: bool) -> ExperimentResult:
    with noting_signals() as signals:
        try:
            pipeline = open_engine(engine, experiment.spec).drive(experiment, verbose=display.verbose)
        except MeshmarkError as error:
            stop_experiment(experiment, Outcome.UNAVAILABLE, str(error))
            raise
        if detach and not signals:
            return experiment_result(experiment)
        with display.open(experiment) as show:
            ending = pipeline.follow(show, lambda: signals)
        if experiment.is_closed() and (result := experiment.result()):
            return result
        return stop_experiment(
            experiment, *((Outcome.CANCELLED, f"Stopped by {signals[0].name}.") if signals else ending)
        )


def _is_driven(ledger: Ledger) -> bool:
    if owner := ledger.opening.owner:
        return not (ledger.is_closed() or owner.is_gone())
    return engine_of(ledger) is not None and why_pipeline_is_gone(ledger) is None


def _is_bad(result: Result) -> bool:
    return result.comparison.is_suspect or result.outcome in (Outcome.REGRESSED, Outcome.FAILED, Outcome.INVALID)


def _commit_of(result: Result) -> str:
    if (commit := result.environment.commit) is None:
        raise BadInputError(f"Run {result.run_id} recorded no commit. Give a spec, with --good and --bad.")
    return commit
