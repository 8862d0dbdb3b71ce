"""The steps, called in this process. Parameters are `spec`, `overrides`, `site`, `run_id` and `engine_run_id`."""

from types import SimpleNamespace

import yaml

from components.steps import plan as planning
from components.steps.claims import Request
from components.steps.entry import run_step
from components.steps.launch import build_image, check_ready
from components.steps.step_context import plain_errors


def plan(*parameters, step="check-ready", **more):
    with plain_errors():
        return planning.plan(Request(*parameters, **more), step)


def prepared(*parameters):
    """The parameter of a run that only awaits its launch."""
    build_image(run := plan(*parameters))
    check_ready(run)
    return run


def clean_up(*parameters, report="report.html", **more):
    run_step("clean-up", report=SimpleNamespace(path=report), **Request(*parameters, **more)._asdict())


def spec_of(*parameters):
    return planning.spec_from_parameters(Request(*parameters))


def compiled_request(text, overrides=""):
    """What a compiled YAML hands to its first step, in a run that gives only `overrides`."""
    root = yaml.safe_load(text)["root"]
    spec, site = (root["inputDefinitions"]["parameters"][name]["defaultValue"] for name in ("spec", "site"))
    compiled = root["dag"]["tasks"]["clean-up"]["inputs"]["parameters"]["compiled"]["runtimeValue"]["constant"]
    return Request(spec, overrides, site, engine_run_id="engine-1", compiled=compiled)
