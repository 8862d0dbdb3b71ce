"""From a measured result to its verdict."""

from components.history.limits import broken_limits
from components.outcome import Outcome
from components.spec.model import Spec
from components.store.blobs import Blobs
from components.store.result import Result


def judge(result: Result, spec: Spec, blobs: Blobs) -> Result:
    if result.outcome is not Outcome.PASSED:
        return result
    if missing := sorted({*spec.gate.min, *spec.gate.max} - result.metrics.keys()):
        reason = f"The gate needs {', '.join(missing)}, which this run did not measure."
        return result.model_copy(update={"outcome": Outcome.INVALID, "reason": reason})
    if broken := broken_limits(result.metrics, spec.gate):
        return result.model_copy(update={"outcome": Outcome.REGRESSED, "reason": " ".join(broken)})
    return result
