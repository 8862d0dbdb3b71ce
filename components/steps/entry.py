"""What a compiled pipeline calls in its steps image. Each step is a process of its own, and loads only its module."""

import gc
import os
import pkgutil
from contextlib import suppress
from typing import Any

from components.core.variables import NO_PLUGINS

_STEPS = {
    "build-image": "launch:build_and_launch",
    "check-ready": "launch:check_and_launch",
    "train-host": "train_host:train_host",
    "evaluate": "evaluate:evaluate",
    "clean-up": "clean_up:clean_up",
    "run-campaign": "campaign:run_campaign",
    "end-campaign": "campaign:end_campaign",
}


def run_step(name: str, **inputs: Any) -> Any:
    """A YAML of any release calls it so. Only the inputs differ, and so the version is checked before they are used."""
    os.environ.update(NO_PLUGINS)
    gc.disable()  # Importing makes many objects and no garbage.
    try:
        from components.core.errors import BadInputError
        from components.core.output import show_messages
        from components.steps.environment import load_variables, version_mismatch
        from components.steps.step_context import plain_errors

        mismatch = version_mismatch()
        step = None if mismatch else pkgutil.resolve_name(f"components.steps.{_STEPS[name]}")
    finally:
        gc.enable()
    show_messages("stdout")
    with plain_errors():
        if step:
            load_variables()
            return step(**inputs)
        with suppress(Exception):  # Nobody watches a schedule's steps, so it gets a result and an alert if it can.
            load_variables()
            module = "campaign" if "campaign" in inputs else "plan"
            pkgutil.resolve_name(f"components.steps.{module}:refuse")(mismatch, **inputs)
        raise BadInputError(mismatch)
