"""The variables that the YAML gives a step."""

import json

from components.spec.model import Spec
from components.steps.parameters import encode
from components.steps.step_env import SETTINGS_VARIABLE, VERSION_VARIABLE
from trainer import __version__


def step_environment(spec: Spec) -> dict[str, str]:
    """For the YAML. The user's variables travel as one encoded value, since Kubernetes would expand `$(NAME)`."""
    if not (spec.engine.env or spec.engine.secrets):
        return {VERSION_VARIABLE: __version__}
    given = {"env": spec.engine.env, "secrets": spec.engine.secrets, "project": spec.cloud.project}
    return {VERSION_VARIABLE: __version__, SETTINGS_VARIABLE: encode(json.dumps(given, sort_keys=True))}
