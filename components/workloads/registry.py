"""From a spec to the workload that it names."""

import pkgutil

from components.spec.model import Spec
from components.workloads.base import Workload

# Every step is a new process, and loads only the one that it needs.
_COMMAND, _BUILTIN = "components.workloads.command:UserProgram", "components.workloads.builtin:Builtin"


def open_workload(spec: Spec) -> Workload:
    workload: Workload = pkgutil.resolve_name(_COMMAND if spec.workload.kind == "command" else _BUILTIN)(
        spec, spec.workload
    )
    return workload
