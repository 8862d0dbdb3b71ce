"""The local engine: the compiled pipeline on this machine, through kfp.local."""

import sys
from signal import Signals

from components.connect.kubernetes import current_context
from components.core.blobs.base import Blobs
from components.core.blobs.store import open_blobs
from components.core.outcome import Outcome
from components.spec.model import Spec
from components.spec.target import CloudNeeds
from components.steps.parameters import encode
from components.steps.step_context import close_run
from components.store.experiment import Experiment, Plan, Variant
from components.store.owner import Owner
from components.store.result import Result
from components.store.run import Run
from components.store.suite import Suite, SuitePlan
from pipelines.engines.base import StepsRun
from pipelines.engines.local.steps import LocalSteps
from pipelines.engines.registry import LOCAL


class Local:
    name = LOCAL
    title = "this machine"
    steps_run = StepsRun.HERE
    cloud_needs = CloudNeeds()

    def __init__(self, spec: Spec) -> None:
        self.spec = spec

    def missing_settings(self) -> list[str]:
        return []

    def start(self, run_id: str, signals: list[Signals], *, verbose: bool) -> "LocalPipeline":
        run = Run.unused(open_blobs(self.spec.results), run_id)
        run.open(on_this_cluster(self.spec), Owner.this_process())
        return LocalPipeline(run, verbose=verbose)

    def owner(self) -> Owner:
        return Owner.this_process()

    def prepare_experiment(self, plan: Plan, blobs: Blobs) -> tuple[Spec, Plan]:
        variants = {name: _variant_on_this_cluster(variant) for name, variant in plan.variants.items()}
        return on_this_cluster(self.spec), plan.model_copy(update={"variants": variants})

    def drive(self, experiment: Experiment, *, verbose: bool) -> LocalSteps:
        print(f"Experiment {experiment.id}", file=sys.stderr, flush=True)
        return LocalSteps(experiment, {"experiment": encode(experiment.uri())}, verbose=verbose)

    def start_suite(self, plan: SuitePlan, run_id: str, *, verbose: bool) -> tuple[Suite, LocalSteps]:
        benchmarks = [each.model_copy(update={"spec": on_this_cluster(each.spec)}) for each in plan.benchmarks]
        plan = plan.model_copy(update={"benchmarks": benchmarks})
        suite = Suite.start(open_blobs(self.spec.results), run_id, plan, Owner.this_process())
        print(f"Suite run {suite.id}", file=sys.stderr, flush=True)
        return suite, LocalSteps(suite, {"suite": encode(suite.uri("plan.json"))}, verbose=verbose)


def _variant_on_this_cluster(variant: Variant) -> Variant:
    spec = variant.spec and on_this_cluster(Spec.model_validate(variant.spec)).model_dump(
        mode="json", exclude_none=True
    )
    return variant.model_copy(update={"spec": spec})


def on_this_cluster(spec: Spec) -> Spec:
    """Steps, `cancel` and `gc` start later, when kubectl may have been switched to another context."""
    if (target := spec.target.pods) is None or target.cluster or target.context:
        return spec
    return spec.model_copy(update={"target": target.model_copy(update={"context": current_context()})})


class LocalPipeline(LocalSteps):
    def __init__(self, run: Run, *, verbose: bool) -> None:
        self.run = run
        parameters = {"spec": encode(run.uri("spec.json")), "overrides": "", "site": "", "run_id": encode(run.id)}
        super().__init__(run, parameters, verbose=verbose)

    def close(self, outcome: Outcome, reason: str) -> Result:
        return close_run(self.run, outcome, reason)
