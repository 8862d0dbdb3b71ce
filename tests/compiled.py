"""What a compiled YAML hands to its first step."""

import yaml


def step_parameters(text, overrides=""):
    """`spec`, `overrides` and `site`, for a run that gives only `overrides`."""
    document = yaml.safe_load(text)
    defaults = document["root"]["inputDefinitions"]["parameters"]
    compiled = document["root"]["dag"]["tasks"]["clean-up"]["inputs"]["parameters"]["compiled"]["runtimeValue"]
    return [defaults["spec"]["defaultValue"], f"{compiled['constant']}\n{overrides}", defaults["site"]["defaultValue"]]
