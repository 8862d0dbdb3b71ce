"""Running an experiment's trials one after another. Any process may take over, from the store alone."""

from components.campaigns.experiments import wording
from components.campaigns.experiments.compilation import shared_cache
from components.campaigns.experiments.conclusion import Conclusion, Finished, conclude, spending
from components.campaigns.experiments.planning import variant_spec
from components.campaigns.experiments.publishing import publish
from components.core.blobs.base import StoreError
from components.core.errors import MeshmarkError, UnavailableError
from components.core.outcome import Outcome
from components.images.host_image import obtain_image
from components.run.in_process import run_in_process
from components.run.teardown import abandon_gangs, close_run, note_idle_hosts, stop_trials
from components.spec.gate import Gate
from components.spec.model import Spec
from components.store.experiment import Experiment, Trial
from components.store.experiment_result import ExperimentResult
from components.store.owner import Owner
from components.store.progress import ProgressWriter
from components.store.result import Result
from components.store.run import Image, Role, Run


def drive(experiment: Experiment, owner: Owner | None) -> ExperimentResult:
    """`owner` is this process, if the trials cannot outlive it."""
    if result := experiment.result():
        return result
    plan, finished = experiment.plan, list[Finished]()
    watched = Run(experiment.blobs, plan.confirms) if plan.confirms else experiment
    is_resumed = True
    while not (halt := experiment.halted()):
        if (trial := experiment.trial(len(finished) + 1)) is None:
            conclusion = conclude(
                experiment.id, experiment.spec.name, plan, finished, is_resumed=is_resumed, blobs=experiment.blobs
            )
            if conclusion.next_variant is None:
                return publish(experiment, conclusion)
            trial, is_resumed = experiment.add_trial(len(finished) + 1, conclusion.next_variant), False
        if not (trial.is_closed() and (ended := trial.result())):
            about = f"Trial {trial.number} of at most {plan.max_trials}: {wording.label(trial.variant)}"
            ProgressWriter(watched).say("trial", about)
            ended = _run_trial(trial, finished, owner)
            if not trial.is_closed():
                return close_experiment(experiment, Outcome.UNAVAILABLE, f"The hosts of {trial.id} may still run.")
        finished.append(Finished(trial.variant, ended))
    return close_experiment(experiment, halt.outcome, halt.reason)


def close_experiment(experiment: Experiment, outcome: Outcome, reason: str) -> ExperimentResult:
    """Stops its trial, and stores what is known so far. An earlier result or reason stands."""
    try:
        if experiment.is_closed() and (result := experiment.result()):
            return result
        experiment.halt(outcome, reason)
        stop_trials(experiment, outcome, reason)
    except StoreError:
        abandon_gangs(experiment)
        raise
    return publish(experiment, state_of(experiment))


def state_of(experiment: Experiment) -> Conclusion:
    finished = [Finished(trial.variant, ended) for trial in experiment.trials() if (ended := trial.result())]
    conclusion = conclude(experiment.id, experiment.spec.name, experiment.plan, finished, blobs=experiment.blobs)
    if conclusion.next_variant is None:
        return conclusion
    halt, result = experiment.halted(), conclusion.result
    change = {
        "interrupted": halt and halt.outcome,
        "reason": f"{halt.reason if halt else 'It is under way.'} {result.reason}",
    }
    return conclusion._replace(result=result.model_copy(update=change))


def _run_trial(trial: Trial, finished: list[Finished], owner: Owner | None) -> Result:
    plan = trial.experiment.plan
    if trial.exists() and trial.opening.owner and trial.opening.owner.is_gone():
        note_idle_hosts(trial)
        return close_run(trial, Outcome.CANCELLED, "The experiment's driver was killed.")
    used = next((result.environment.nodes for _, result in finished if result.outcome.is_sound), None)
    spec = _trial_spec(trial, finished)
    nodes, cache = plan.nodes or used or [], shared_cache(trial, spec)
    trial.create(
        "role.json", Role(experiment=trial.experiment.id, variant=trial.variant, nodes=nodes, compilation_cache=cache)
    )
    trial.open(spec, owner)
    trial.experiment.seen_trial = trial
    return run_in_process(trial, lambda: _image(trial, finished))


def _trial_spec(trial: Trial, finished: list[Finished]) -> Spec:
    plan = trial.experiment.plan
    spec = variant_spec(trial.experiment.spec, plan.variants[trial.variant])
    limits = spec.limits
    if plan.max_cost is not None and (price := spec.hardware.price_per_host_hour):
        hours = (plan.max_cost - (spending(finished).cost or 0)) / price / spec.machines.total_hosts
        limits = limits.model_copy(update={"total": min(limits.total, max(1.0, float(int(3600 * hours))))})
    return spec.model_copy(update={"record": False, "gate": Gate(history=()), "limits": limits})


def _image(trial: Trial, finished: list[Finished]) -> Image:
    """A variant is built, or its tag looked up, only once. One in the working directory must stay as it was."""
    plan = trial.experiment.plan
    if problem := plan.variants[trial.variant].problem:
        raise MeshmarkError(problem)
    earlier = [plan.confirms] if plan.confirms and trial.variant == plan.new else []
    earlier += [result.run_id for variant, result in finished if variant == trial.variant]
    images = (Run(trial.blobs, run_id).image() for run_id in earlier)
    first = plan.variants[trial.variant].image or next(filter(None, images), None)
    if first and first.ref:
        return first
    image = obtain_image(trial)
    if first and (commit := first.environment.get("commit")) and commit != image.environment.get("commit"):
        raise UnavailableError(
            f"{wording.label(trial.variant)} began at commit {commit[:12]}, which the working directory has left. "
            f"Check that out, and run `meshmark resume {trial.experiment.id}`."
        )
    if first and first.edits != image.edits:
        raise UnavailableError(
            f"Files have been edited since {wording.label(trial.variant)} first ran. "
            "Undo that and resume, or start anew."
        )
    return image
