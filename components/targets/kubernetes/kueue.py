"""Kueue's objects, in whichever version a cluster serves."""

from dataclasses import dataclass

from components.core.clients.kubernetes.api import Api
from components.core.clients.kubernetes.objects import Object, Resource, condition, dig
from components.core.errors import ServiceError

GROUP = "kueue.x-k8s.io"
_VERSIONS = ("v1beta2", "v1beta1")


@dataclass(frozen=True)
class Kueue:
    version: str

    def resource(self, plural: str) -> Resource:
        return Resource(f"{GROUP}/{self.version}", plural, namespaced=plural in ("localqueues", "workloads"))


def find_kueue(api: Api) -> Kueue | None:
    served = {each["version"] for each in dig(api.get(f"/apis/{GROUP}"), "versions") or ()}
    return next((Kueue(version) for version in _VERSIONS if version in served), None)


def why_queued(api: Api, top: Object) -> str:
    """Kueue's own reason for holding a suspended workload."""
    metadata = top["metadata"]
    try:
        if (kueue := find_kueue(api)) is None:
            return f"{top['kind']} {metadata['name']} is suspended, and the cluster has no Kueue to admit it"
        path = kueue.resource("workloads").path(metadata["namespace"])
        workloads = list(api.items(path, labelSelector=f"{GROUP}/job-uid={metadata['uid']}"))
    except ServiceError as error:
        if error.status != 403:
            raise
        return "suspended, and this account may not list Kueue's Workloads to learn why"
    if not workloads:
        return f"suspended, and Kueue has made no Workload for this {top['kind']} yet"
    return _explain(workloads[-1], top["kind"])


def _explain(workload: Object, kind: str) -> str:
    evicted = condition(workload, "Evicted")
    before = f"evicted ({_words(evicted)}); " if evicted else ""
    if dig(workload, "spec", "active") is False:
        return f"{before}Workload {workload['metadata']['name']} is deactivated until its spec.active is set to true"
    if refused := condition(workload, "QuotaReserved", "False"):
        return before + _words(refused)
    if evicted:
        return before.removesuffix("; ")
    if condition(workload, "Admitted"):
        return f"Kueue has admitted the {kind}, but it is still suspended"
    if condition(workload, "QuotaReserved"):
        checks = [each for each in dig(workload, "status", "admissionChecks") or () if each["state"] != "Ready"]
        waits = "; ".join(f"{each['name']} is {each['state']}: {each.get('message', '')}" for each in checks)
        return f"quota is reserved, but admission checks are not done. {waits}".rstrip(": .")
    return "Kueue has not yet considered it"


def _words(found: Object) -> str:
    return str(found.get("message") or found.get("reason") or found["type"]).rstrip(".")
