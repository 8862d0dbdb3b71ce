"""The spec's `target` section: one class for each kind, which names the code that implements it."""

from typing import TYPE_CHECKING, ClassVar, Literal

from components.spec.base import Section

if TYPE_CHECKING:
    from components.spec.model import Spec

MAX_LOCAL_HOSTS = 256


class LocalTarget(Section):
    implementation: ClassVar[str] = "components.targets.local.target:LocalProcesses"

    kind: Literal["local"] = "local"
    """One process for each host, on this machine."""

    def check_against(self, spec: "Spec") -> None:
        hosts = spec.machines.total_hosts
        if hosts > MAX_LOCAL_HOSTS:
            raise ValueError(f"hardware.hosts gives {hosts} hosts, and the local target runs up to {MAX_LOCAL_HOSTS}")


AnyTarget = LocalTarget
