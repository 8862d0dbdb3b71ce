"""When a variant's trials may share compiled programs: only where that cannot change what is compared."""

from components.spec.model import Spec
from components.spec.workload import LlmWorkload
from components.store.experiment import Trial

CACHES = "compiled"
_ALWAYS_MEASURED = {
    *("step_time_s", "step_time_mean_s", "step_time_p90_s", "tokens_per_s", "tflops_per_device"),
    *("initial_loss", "final_loss"),
}
# These leave out the start, and with it the compiler's time and memory.
_STEADY_METRICS = {*_ALWAYS_MEASURED, "mfu", "held_out_loss", "elapsed_per_step_s"}


def shared_cache(trial: Trial, spec: Spec) -> str | None:
    plan = trial.experiment.plan
    may_share = (
        # In a user's program, a cache would hide the cost of compiling again in mid-run.
        isinstance(spec.workload, LlmWorkload)
        and {name for name, each in plan.criteria.items() if each.is_required} <= _STEADY_METRICS
        and plan.criteria.keys() & _ALWAYS_MEASURED  # With nothing measured, whole times are compared.
        # A GPU's compiler picks kernels by timing them. One lucky pick would then favour its side in every pair.
        and spec.machines.platform != "gpu"
        and (spec.results.startswith("gs://") if not spec.target.is_local else "://" not in spec.results)
    )
    return trial.experiment.uri(f"{CACHES}/{list(plan.variants).index(trial.variant)}") if may_share else None
