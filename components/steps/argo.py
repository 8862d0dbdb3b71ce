"""Asking Argo, on which in-cluster KFP runs, what KFP does not tell an exit task."""

import os

from components.errors import MeshmarkError
from components.spec.kubernetes import KubernetesSection
from components.spec.model import Spec
from components.targets.kubernetes import connect
from components.targets.kubernetes.objects import PODS, Resource, dig, labels_of

_WORKFLOWS = Resource("argoproj.io/v1alpha1", "workflows")


def was_terminated() -> bool:
    """KFP terminates a run by setting its workflow's deadline to 0. Its own roles let a step read that."""
    try:
        name, namespace = os.environ["KFP_POD_NAME"], (connect.SERVICE_ACCOUNT_FILES / "namespace").read_text().strip()
        api = connect.connect(Spec(), KubernetesSection())
        pod = api.get(PODS.path(namespace, name))
        workflow = pod and api.get(_WORKFLOWS.path(namespace, labels_of(pod)["workflows.argoproj.io/workflow"]))
    except (KeyError, OSError, MeshmarkError):
        return False
    return bool(workflow and dig(workflow, "spec", "activeDeadlineSeconds") == 0)
