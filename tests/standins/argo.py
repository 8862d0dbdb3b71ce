"""The Kubernetes API as a step of in-cluster KFP sees it: its own pod, and that pod's Argo workflow."""

import json

from components.connect import kubernetes
from components.core.clients.kubernetes.api import Api, Endpoint
from tests.standins.server import Response, StandIn

_WORKFLOWS = "/apis/argoproj.io/v1alpha1/namespaces/kubeflow/workflows"


class Argo(StandIn):
    def __init__(self):
        super().__init__()
        self.workflow = {"metadata": {"name": "w", "namespace": "kubeflow"}, "spec": {}}
        self.event, self.forbidden = "MODIFIED", False

    def terminate(self):
        self.workflow["spec"]["activeDeadlineSeconds"] = 0

    def host_steps(self, monkeypatch, folder):
        """From here on, this process is a step of the workflow."""
        (folder / "namespace").write_text("kubeflow")
        monkeypatch.setenv("KFP_POD_NAME", "step")
        monkeypatch.setattr(kubernetes, "SERVICE_ACCOUNT_FILES", folder)
        endpoint = Endpoint(url=self.url, origin="the test", authorization=lambda: None)
        monkeypatch.setattr(kubernetes, "connect", lambda *_: Api(lambda: endpoint))

    def answer(self, request):
        query = dict(request.query)
        if self.forbidden:
            return Response(403, {"message": "forbidden"})
        if request.path == "/api/v1/namespaces/kubeflow/pods/step":
            return Response(200, {"metadata": {"labels": {"workflows.argoproj.io/workflow": "w"}}})
        if request.path == f"{_WORKFLOWS}/w":
            return Response(200, self.workflow)
        assert (request.path, query["watch"], query["fieldSelector"]) == (_WORKFLOWS, "1", "metadata.name=w")
        event = {"type": self.event, "object": self.workflow}
        if "resourceVersion" not in query:  # As Kubernetes 1.34 answers over an etcd before 3.4.31.
            event = {"type": "ERROR", "object": {"kind": "Status", "code": 500}}
        return Response(200, json.dumps(event).encode() + b"\n")
