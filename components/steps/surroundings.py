"""What a step learns from its environment: the variables that the YAML gives it, and those that engines set."""

import json
import os

from components.spec.model import Spec
from components.steps.guard import plain_errors
from components.steps.parameters import decode, encode
from components.withholding import Withholder, refuse_marks
from trainer import __version__

_VERSION = "MESHMARK_PIPELINE_VERSION"
_VARIABLES = "MESHMARK_STEP_VARIABLES"
# In-cluster KFP and Vertex set these for a step, which they run in a container of its own.
_ENGINE_MARKS = ("KFP_POD_NAME", "VERTEX_AI_PIPELINES_RUN_LABELS", "CLOUD_ML_JOB_ID")


def step_environment(spec: Spec) -> dict[str, str]:
    """For the YAML. The user's variables travel as one encoded value, since Kubernetes would expand `$(NAME)`."""
    if not (spec.engine.env or spec.engine.secrets):
        return {_VERSION: __version__}
    given = {"env": step_variables(spec), "secrets": spec.engine.secrets, "project": spec.cloud.project}
    return {_VERSION: __version__, _VARIABLES: encode(json.dumps(given, sort_keys=True))}


def step_variables(spec: Spec) -> dict[str, str]:
    """`engine.env` as the YAML holds it."""
    return dict(Withholder(spec).data({"engine": {"env": spec.engine.env}})["engine"]["env"])


def load_variables() -> None:
    """Sets `engine.env` and `engine.secrets`. They come from the YAML, because the store cannot be read without."""
    if _VARIABLES not in os.environ:
        return
    from components.secrets import resolve_secret

    given = json.loads(decode(os.environ[_VARIABLES]))
    spec = Spec.model_validate({"cloud": {"project": given["project"]}})
    with plain_errors():
        refuse_marks(given["env"], "engine.env")
        os.environ.update(given["env"])
        os.environ.update({name: resolve_secret(reference, spec) for name, reference in given["secrets"].items()})


def version_mismatch() -> str | None:
    if (compiled := os.environ.get(_VERSION, __version__)) == __version__:
        return None
    return (
        f"The pipeline was compiled by meshmark {compiled}, but its steps image holds meshmark {__version__}. "
        "Run `meshmark site engine.steps_image=$(meshmark build --steps)`, then compile or schedule again."
    )


def steps_run_apart() -> bool:
    """Whether an engine runs each step on a machine of its own. The local engine may itself be inside such a step."""
    if not any(name in os.environ for name in _ENGINE_MARKS):
        return False
    from components.store.owner import OWNER_VARIABLE

    return OWNER_VARIABLE not in os.environ
