"""What a step learns from its variables: which engine runs it, the version of the YAML, and the user's settings."""

import json
import math
import os
from dataclasses import dataclass

from components.core.variables import OWNER_VARIABLE
from components.spec.model import Spec
from components.steps.parameters import decode, encode
from trainer import __version__

KFP_POD = "KFP_POD_NAME"
VERSION_VARIABLE = "MESHMARK_PIPELINE_VERSION"
SETTINGS_VARIABLE = "MESHMARK_STEP_VARIABLES"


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


def step_environment(spec: Spec) -> dict[str, str]:
    """For the YAML. The user's variables travel as one encoded value, since Kubernetes would expand `$(NAME)`."""
    if not (spec.engine.env or spec.engine.secrets):
        return {VERSION_VARIABLE: __version__}
    given = {"env": spec.engine.env, "secrets": spec.engine.secrets, "project": spec.cloud.project}
    return {VERSION_VARIABLE: __version__, SETTINGS_VARIABLE: encode(json.dumps(given, sort_keys=True))}


def load_variables() -> None:
    """Sets `engine.env` and `engine.secrets`. They come from the YAML, because the store cannot be read without."""
    if (settings := os.environ.get(SETTINGS_VARIABLE)) is None:
        return
    from components.connect.secrets import resolve_secret

    given = json.loads(decode(settings))
    spec = Spec.model_validate({"cloud": {"project": given["project"]}})
    os.environ.update(given["env"])
    os.environ.update({name: resolve_secret(reference, spec) for name, reference in given["secrets"].items()})
    del os.environ[SETTINGS_VARIABLE]  # Local hosts inherit the rest.


def version_mismatch() -> str | None:
    if (compiled := os.environ.get(VERSION_VARIABLE, __version__)) == __version__:
        return None
    return (
        f"The pipeline was compiled by meshmark {compiled}, but its steps image holds meshmark {__version__}. "
        "Run `meshmark site engine.steps_image=$(meshmark build --steps)`, then compile or schedule again."
    )
