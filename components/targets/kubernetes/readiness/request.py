"""What every check is given."""

from dataclasses import dataclass
from fractions import Fraction

from components.spec.kubernetes import KubernetesSection
from components.spec.model import Spec
from components.targets.base import Finding, Gang, Level
from components.targets.kubernetes.api import Api, ApiError
from components.targets.kubernetes.objects import Object, Resource
from components.targets.kubernetes.placement import ACCELERATOR_RESOURCES
from components.targets.kubernetes.readiness.fit import pod_requests


@dataclass(frozen=True)
class Request:
    api: Api
    spec: Spec
    section: KubernetesSection
    gang: Gang
    resource: Resource  # The kind of `workload`.
    workload: Object  # The object that would own the gang.
    template: Object  # One host's pod, with the user's patch.

    @property
    def namespace(self) -> str:
        return self.section.namespace

    @property
    def pod(self) -> Object:
        pod: Object = self.template["spec"]
        return pod

    @property
    def accelerator(self) -> str | None:
        """The name of its resource."""
        return ACCELERATOR_RESOURCES.get(self.spec.machines.platform)

    @property
    def totals(self) -> dict[str, Fraction]:
        """What the whole gang requests."""
        return {name: each * self.gang.hosts for name, each in pod_requests(self.pod).items()}


def not_allowed(subject: str, error: ApiError) -> Finding:
    """The warning for a look that was forbidden. Any other error is raised again."""
    if error.status != 403:
        raise error
    fix = "Grant the optional permissions in docs/kubernetes.md."
    return Finding(Level.WARNING, subject, f"Not checked, since this account may not look: {error.words}.", fix)
