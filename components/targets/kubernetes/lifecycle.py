"""Creating a workload with the objects that it owns, and deleting them all."""

import base64
import time
from collections.abc import Sequence

from components.connect.secrets import resolve_secret
from components.core.clients.kubernetes.api import Api
from components.core.clients.kubernetes.objects import PODS, SECRETS, SERVICES, Object, Resource, dig
from components.core.errors import MeshmarkError, ServiceError, UnavailableError
from components.spec.kubernetes import KubernetesSection
from components.spec.model import Spec
from components.targets.base import Gang
from components.targets.kubernetes import labels
from components.targets.kubernetes.pod import copied_secrets

_OWNED = {"Service": SERVICES, "Secret": SECRETS}
# By the time that a gang is stopped its attempt is over, and JAX would sit out the whole usual grace period.
_GRACE_S = 3
# After this, a pod's node is taken to be dead, and the pod is struck off without waiting for it.
_FORCE_AFTER_S = 45.0
_GIVE_UP_AFTER_S = 120.0


def secret_objects(spec: Spec, section: KubernetesSection, gang: Gang) -> list[Object]:
    """The gang's own Secret, if it needs one."""
    values = {name: resolve_secret(reference, spec) for name, reference in copied_secrets(spec, section).items()}
    data = {name: base64.b64encode(value.encode(errors="surrogateescape")).decode() for name, value in values.items()}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": labels.metadata(section, gang), "data": data}
    return [{**secret, "immutable": True}] if data else []


def create(api: Api, resource: Resource, top: Object, owned: Sequence[Object]) -> None:
    """The owner comes first, so that nothing is ever without one. Whatever exists already is left as it is."""
    namespace, name = top["metadata"]["namespace"], top["metadata"]["name"]
    try:
        stored = api.create(resource.path(namespace), top) or api.get(resource.path(namespace, name))
    except ServiceError as error:
        if error.status in (400, 422):
            raise MeshmarkError(f"Kubernetes refused the {top['kind']}: {error.words}. Check target.patch.") from None
        raise
    if stored is None or stored["metadata"].get("deletionTimestamp"):
        return
    owner = {"apiVersion": top["apiVersion"], "kind": top["kind"], "name": name, "uid": stored["metadata"]["uid"]}
    for item in owned:
        metadata = {**item["metadata"], "ownerReferences": [owner]}
        api.create(_OWNED[item["kind"]].path(namespace), {**item, "metadata": metadata})


def delete(api: Api, resource: Resource, namespace: str, name: str) -> None:
    """Returns once the workload and its pods are gone. The cluster's garbage collector takes the rest with them."""
    path, pods, selector = resource.path(namespace, name), PODS.path(namespace), labels.gang_selector(name)
    # In the foreground, Kueue holds the quota until the accelerators are really free.
    api.delete(path, {"propagationPolicy": "Foreground"})
    began = time.monotonic()
    hurried: dict[str, int] = {}
    while True:
        waited = time.monotonic() - began
        left = [pod["metadata"]["name"] for pod in api.items(pods, labelSelector=selector)]
        if not left and (waited > _FORCE_AFTER_S or api.get(path) is None):
            return
        if waited > _GIVE_UP_AFTER_S:
            raise UnavailableError(
                f"Pod {left[0]} is still there {waited:.0f} s after it was deleted, and may hold accelerators. "
                f"Look for a finalizer with `kubectl get pod {left[0]} -n {namespace} -o yaml`."
            )
        grace = 0 if waited > _FORCE_AFTER_S else _GRACE_S
        if any(hurried.get(pod) != grace for pod in left):
            api.delete(pods, {"gracePeriodSeconds": grace}, labelSelector=selector)
            hurried = dict.fromkeys(left, grace)
        time.sleep(min(2.0, 0.1 + waited / 10))


def delete_expired(api: Api, resources: Sequence[Resource], namespace: str, now: float) -> list[str]:
    """Passes over kinds that the cluster lacks, and kinds after the first that this account may not list."""
    deleted = []
    for resource in resources:
        try:
            items = list(api.items(resource.path(namespace), labelSelector=labels.EVERY_RUN))
        except ServiceError as error:
            if error.status != 403 or resource == resources[0]:
                raise
            continue
        for item in items:
            expiry = dig(item, "metadata", "annotations", labels.EXPIRES_AT) or ""
            if expiry.isdecimal() and int(expiry) <= now and not item["metadata"].get("deletionTimestamp"):
                api.delete(resource.path(namespace, item["metadata"]["name"]))
                deleted.append(item["metadata"]["name"])
    return deleted
