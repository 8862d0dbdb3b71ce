"""The targets `job` and `jobset`."""

from functools import cached_property
from typing import TYPE_CHECKING

from components.spec.kubernetes import KubernetesSection
from components.spec.model import Spec
from components.targets.base import Finding, Gang, GangStatus, LogLine, Place
from components.targets.kubernetes.manifests import job_manifests, jobset_manifests, template_of
from components.targets.kubernetes.objects import JOBS, JOBSETS, Object

if TYPE_CHECKING:
    from components.targets.kubernetes.api import Api
    from components.targets.kubernetes.observer import Observer


class KubernetesGangs:
    """Whatever needs the network is imported by the method that uses it, so that `plan` starts fast."""

    # Kubernetes notices a silent node after 50 s.
    settle_s = 60.0
    log_delay_s = 0.0

    def __init__(self, spec: Spec) -> None:
        assert isinstance(spec.target, KubernetesSection)
        self._spec, self._section = spec, spec.target
        self._resource = JOBS if spec.target.kind == "job" else JOBSETS
        # Each look lists every pod of the gang, and up to 32 steps look.
        self.poll_s = min(15.0, 1 + spec.machines.total_hosts / 32)

    def place(self) -> Place:
        return self._api.place()

    def manifests(self, gang: Gang) -> list[Object]:
        build = job_manifests if self._resource == JOBS else jobset_manifests
        return build(self._spec, self._section, gang)

    def check(self, gang: Gang) -> list[Finding]:
        from components.targets.kubernetes.readiness.check import check_cluster
        from components.targets.kubernetes.readiness.request import Request

        top = self.manifests(gang)[0]
        return check_cluster(Request(self._api, self._spec, self._section, gang, self._resource, top, template_of(top)))

    def start(self, gang: Gang) -> None:
        from components.targets.kubernetes.lifecycle import create, secret_objects

        top, *owned = self.manifests(gang)
        create(self._api, self._resource, top, [*secret_objects(self._spec, self._section, gang), *owned])

    def observe(self, gang: Gang) -> GangStatus:
        return self._observer.observe(gang)

    def read_log(self, gang: Gang, host: int, cursor: str) -> tuple[list[LogLine], str]:
        from components.targets.kubernetes.logs import read_pod_log

        pod = self._observer.pod_of(gang, host, max_age_s=2 * self.poll_s)
        return read_pod_log(self._api, pod, cursor) if pod else ([], cursor)

    def stop(self, gang: Gang) -> None:
        from components.targets.kubernetes.lifecycle import delete

        delete(self._api, self._resource, self._section.namespace, gang.name)

    def remove_expired(self, now: float) -> list[str]:
        from components.targets.kubernetes.lifecycle import delete_expired

        kinds = list(dict.fromkeys([self._resource, JOBS, JOBSETS]))
        return delete_expired(self._api, kinds, self._section.namespace, now)

    @cached_property
    def _api(self) -> "Api":
        from components.targets.kubernetes.connect import connect

        return connect(self._spec, self._section)

    @cached_property
    def _observer(self) -> "Observer":
        from components.targets.kubernetes.observer import Observer

        machines = self._spec.machines
        hosts_per_job = machines.total_hosts if self._resource == JOBS else machines.hosts
        return Observer(self._api, self._section.namespace, self._resource, hosts_per_job)
