"""Which engine runs this step, by the variables that engines set, and what a step must know about it."""

import math
import os
from dataclasses import dataclass

from components.core.variables import OWNER_VARIABLE
from components.store.owner import Owner

KFP_POD = "KFP_POD_NAME"


@dataclass(frozen=True)
class StepEngine:
    name: str
    variables: tuple[str, ...]  # Any of them shows it.
    in_argo: bool = False
    longest_step_days: float = math.inf


KFP = StepEngine("kfp", (KFP_POD,), in_argo=True)
VERTEX = StepEngine("vertex", ("VERTEX_AI_PIPELINES_RUN_LABELS", "CLOUD_ML_JOB_ID"), longest_step_days=7)


def remote_engine() -> StepEngine | None:
    """The engine that runs each step on a machine of its own. The local engine may itself be inside such a step."""
    if OWNER_VARIABLE in os.environ:
        return None
    return next((engine for engine in (KFP, VERTEX) if any(name in os.environ for name in engine.variables)), None)


def owner_of_trials() -> Owner | None:
    """On the local engine, a trial ends with the step that drives it. Elsewhere, the step's retry adopts it."""
    return None if remote_engine() else Owner.this_process()
