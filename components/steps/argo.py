"""The Argo workflow in which in-cluster KFP runs a step. It tells what KFP does not: whether the run was terminated.

KFP's own roles let a step read its pod and watch its workflow.
"""

import json
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from components.connect import kubernetes
from components.core.clients.kubernetes.api import Api
from components.core.clients.kubernetes.objects import PODS, Object, Resource, dig, labels_of
from components.core.errors import MeshmarkError
from components.core.retry import within
from components.spec.kubernetes import KubernetesSection
from components.spec.model import Spec
from components.steps.environment import KFP_POD

_WORKFLOWS = Resource("argoproj.io/v1alpha1", "workflows")
LOOKUP_TIMEOUT_S = 10.0
_WATCH_S = 50  # Less than the time for which a reply may be silent.


class Workflow:
    def __init__(self, api: Api, found: Object) -> None:
        self._api, self._metadata = api, found["metadata"]
        self.terminated = _is_terminated(found)

    @contextmanager
    def watching(self, on_terminated: Callable[[], None]) -> Iterator[None]:
        """Argo acts on a change up to 10 s later, and then leaves a step a second. A watch hears of it at once."""
        left = threading.Event()

        def wait() -> None:
            while True:
                with suppress(MeshmarkError, ValueError):  # A reply may be cut anywhere.
                    self._read_changes()
                if self.terminated or left.wait(1):
                    break
            with suppress(MeshmarkError):  # The step meets the same error.
                if not left.is_set():
                    on_terminated()

        threading.Thread(target=wait, daemon=True).start()
        try:
            yield
        finally:
            left.set()

    def _read_changes(self) -> None:
        # Version 0 starts with the workflow as the API server has cached it, and asks nothing of etcd.
        query = {"watch": "1", "resourceVersion": "0", "timeoutSeconds": str(_WATCH_S)}
        query["fieldSelector"] = f"metadata.name={self._metadata['name']}"
        with self._api.open("GET", _WORKFLOWS.path(self._metadata["namespace"]), None, query) as response:
            for event in map(json.loads, response):
                if event["type"] == "DELETED" or _is_terminated(event["object"]):
                    self.terminated = True
                    return


def own_workflow() -> Workflow | None:
    """None where the cluster does not tell."""
    return within(LOOKUP_TIMEOUT_S, _find_workflow, otherwise=lambda: None)


def _find_workflow() -> Workflow | None:
    with suppress(OSError, MeshmarkError):
        namespace = (kubernetes.SERVICE_ACCOUNT_FILES / "namespace").read_text().strip()
        api = kubernetes.connect(Spec(), KubernetesSection())
        pod = api.get(PODS.path(namespace, os.environ[KFP_POD]))
        name = pod and labels_of(pod).get("workflows.argoproj.io/workflow")
        if name and (found := api.get(_WORKFLOWS.path(namespace, name))):
            return Workflow(api, found)
    return None


def _is_terminated(workflow: Object) -> bool:
    """KFP sets the deadline to 0, and deletes the workflow of a run that is deleted. Argo's tools set `shutdown`."""
    stopped = dig(workflow, "spec", "shutdown") or dig(workflow, "metadata", "deletionTimestamp")
    return bool(stopped) or dig(workflow, "spec", "activeDeadlineSeconds") == 0
