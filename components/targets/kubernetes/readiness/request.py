"""What every check is given."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from fractions import Fraction
from functools import wraps
from typing import Any, TypeVar

from components.core.clients.kubernetes.api import Api
from components.core.clients.kubernetes.objects import NAMESPACES, Object, Resource
from components.core.errors import ServiceError
from components.core.readiness import Finding, Level
from components.spec.kubernetes import KubernetesSection
from components.spec.model import Spec
from components.targets.base import Gang
from components.targets.kubernetes.placement import ACCELERATOR_RESOURCES
from components.targets.kubernetes.readiness.scheduling import pod_requests

T = TypeVar("T")


@dataclass(frozen=True)
class GangRequest:
    api: Api
    spec: Spec
    section: KubernetesSection
    gang: Gang
    resource: Resource  # The kind of `workload`.
    workload: Object  # The object that would own the gang.
    template: Object  # One host's pod, with the user's patch.
    fetched: dict[object, Future[Any]] = field(default_factory=dict, init=False)  # See fetched_once.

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

    def by_name(self, resource: Resource, namespace: str | None = None) -> dict[str, Object]:
        return {each["metadata"]["name"]: each for each in self.api.items(resource.path(namespace))}


def fetched_once(fetch: Callable[[GangRequest], T]) -> Callable[[GangRequest], T]:
    """For what several checks need. They run side by side: the first to ask fetches, and all get its reply or error."""

    @wraps(fetch)
    def shared(request: GangRequest) -> T:
        mine: Future[T] = Future()
        reply: Future[T] = request.fetched.setdefault(fetch, mine)
        if reply is mine:
            try:
                mine.set_result(fetch(request))
            except BaseException as error:
                mine.set_exception(error)
        return reply.result()

    return shared


@fetched_once
def read_namespace(request: GangRequest) -> Object | None:
    return request.api.get(NAMESPACES.path(name=request.namespace))


def not_allowed(subject: str, error: ServiceError) -> Finding:
    """The warning for a look that was forbidden. Any other error is raised again."""
    if error.status != 403:
        raise error
    fix = "Grant the optional permissions in docs/kubernetes.md."
    return Finding(Level.WARNING, subject, f"Not checked, since this account may not look: {error.words}.", fix)
