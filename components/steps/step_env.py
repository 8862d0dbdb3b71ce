"""Reading the variables that the YAML gives a step."""

import json
import os

from components.spec.model import Spec
from components.steps.parameters import decode
from components.steps.step_context import plain_errors
from trainer import __version__

VERSION_VARIABLE = "MESHMARK_PIPELINE_VERSION"
SETTINGS_VARIABLE = "MESHMARK_STEP_VARIABLES"


def load_variables() -> None:
    """Sets `engine.env` and `engine.secrets`. They come from the YAML, because the store cannot be read without."""
    if (settings := os.environ.pop(SETTINGS_VARIABLE, None)) is None:  # Once for each process.
        return
    from components.connect.secrets import resolve_secret

    given = json.loads(decode(settings))
    spec = Spec.model_validate({"cloud": {"project": given["project"]}})
    with plain_errors():
        os.environ.update(given["env"])
        os.environ.update({name: resolve_secret(reference, spec) for name, reference in given["secrets"].items()})


def version_mismatch() -> str | None:
    if (compiled := os.environ.get(VERSION_VARIABLE, __version__)) == __version__:
        return None
    return (
        f"The pipeline was compiled by meshmark {compiled}, but its steps image holds meshmark {__version__}. "
        "Run `meshmark site engine.steps_image=$(meshmark build --steps)`, then compile or schedule again."
    )
