"""Asking the cluster, and Argo on which in-cluster KFP runs, what KFP does not tell a step.

KFP's own roles let a step read its pod and its workflow. Anywhere else, the answer is no.
"""

import os
from contextlib import suppress

from components.errors import MeshmarkError
from components.retry import within
from components.spec.kubernetes import KubernetesSection
from components.spec.model import Spec
from components.targets.kubernetes import connect
from components.targets.kubernetes.objects import PODS, Object, Resource, condition, dig, labels_of

_WORKFLOWS = Resource("argoproj.io/v1alpha1", "workflows")
# A terminated step needs the rest of its 30 s of grace to stop the hosts.
EVICTION_PATIENCE_S = 3.0


def was_terminated() -> bool:
    """KFP terminates a run by setting its workflow's deadline to 0."""
    pod = _own_pod()
    workflow = pod and _beside_step(_WORKFLOWS, labels_of(pod).get("workflows.argoproj.io/workflow"))
    return bool(workflow and dig(workflow, "spec", "activeDeadlineSeconds") == 0)


def was_evicted() -> bool:
    """Kubernetes marks a pod that it drains, preempts or loses with its node, and none that Argo ends."""
    pod = within(EVICTION_PATIENCE_S, _own_pod, otherwise=lambda: None)
    return bool(pod and condition(pod, "DisruptionTarget"))


def _own_pod() -> Object | None:
    return _beside_step(PODS, os.environ.get("KFP_POD_NAME"))


def _beside_step(resource: Resource, name: str | None) -> Object | None:
    if name:
        with suppress(OSError, MeshmarkError):
            namespace = (connect.SERVICE_ACCOUNT_FILES / "namespace").read_text().strip()
            return connect.connect(Spec(), KubernetesSection()).get(resource.path(namespace, name))
    return None
