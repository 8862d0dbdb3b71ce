"""The spec's `target` section: one class for each kind, which names the code that implements it."""

from typing import TYPE_CHECKING, ClassVar, Literal

from components.spec.base import Section
from components.spec.batch import BatchTarget
from components.spec.kubernetes import KubernetesSection
from components.spec.ray import RayTarget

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


class JobTarget(KubernetesSection):
    implementation: ClassVar[str] = "components.targets.kubernetes.target:KubernetesGangs"

    kind: Literal["job"] = "job"
    """An Indexed Job and a headless Service, on any Kubernetes."""

    def check_against(self, spec: "Spec") -> None:
        super().check_against(spec)
        if spec.machines.platform == "tpu" and spec.machines.slices > 1:
            raise ValueError(
                f"hardware.slices is {spec.machines.slices}, and several TPU slices need target.kind jobset"
            )


class JobSetTarget(KubernetesSection):
    implementation: ClassVar[str] = "components.targets.kubernetes.target:KubernetesGangs"

    kind: Literal["jobset"] = "jobset"
    """A JobSet with one Job for each slice."""


AnyTarget = LocalTarget | JobTarget | JobSetTarget | RayTarget | BatchTarget


def with_pods(target: AnyTarget) -> KubernetesSection | None:
    """The target, if its hosts are pods."""
    return target if isinstance(target, KubernetesSection) and not getattr(target, "address", None) else None
