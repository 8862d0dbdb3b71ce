"""From a spec to the target that it names. `components.spec.targets` has the table."""

import pkgutil

from components.spec.model import Spec
from components.targets.base import Target


def open_target(spec: Spec) -> Target:
    target: Target = pkgutil.resolve_name(spec.target.implementation)(spec)
    return target
