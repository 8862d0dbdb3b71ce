"""The spec's `target` section for the kinds `job` and `jobset`."""

from typing import TYPE_CHECKING, ClassVar, Literal

from components.core.clients.kubernetes.objects import JOBS, JOBSETS, Resource
from components.spec.kubernetes import KubernetesSection

if TYPE_CHECKING:
    from components.spec.model import Spec


class _Pods(KubernetesSection):
    @property
    def implementation(self) -> str:
        return "components.targets.kubernetes.target:KubernetesGangs"


class JobTarget(_Pods):
    workload: ClassVar[Resource] = JOBS

    kind: Literal["job"] = "job"
    """An Indexed Job and a headless Service, on any Kubernetes. See docs/kubernetes.md."""

    def check_against(self, spec: "Spec") -> None:
        super().check_against(spec)
        if spec.machines.platform == "tpu" and spec.machines.slices > 1:
            raise ValueError(
                f"hardware.slices is {spec.machines.slices}, and several TPU slices need target.kind jobset"
            )


class JobSetTarget(_Pods):
    workload: ClassVar[Resource] = JOBSETS

    kind: Literal["jobset"] = "jobset"
    """A JobSet with one Job for each slice. See docs/kubernetes.md."""

    def addons(self, spec: "Spec") -> tuple[str, ...]:
        return ("jobset",)
