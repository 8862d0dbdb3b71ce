import base64

import pytest

from components.connect.secrets import resolve_secret
from components.core.errors import UnavailableError
from components.spec.load import load_spec
from tests.standins.discovery import GoogleStandIn, ServiceError
from tests.standins.gke import ApiServer, Gke

ENCODED = base64.b64encode(b"hunter2").decode()


class SecretManager(GoogleStandIn):
    api = "secretmanager.v1"

    def projects_secrets_versions_access(self, call):
        if call.parameters["name"] != "projects/p/secrets/hub/versions/latest":
            raise ServiceError(404, "Not found.")
        return {"payload": {"data": ENCODED}}


def test_a_secret_comes_from_secret_manager(monkeypatch):
    spec = load_spec("hello", ["cloud.project=p"])
    with SecretManager() as service:
        monkeypatch.setenv("MESHMARK_ENDPOINT_SECRETMANAGER", service.url)

        assert resolve_secret("gsm:hub", spec) == "hunter2"
        with pytest.raises(UnavailableError, match="Cannot read the secret gsm:absent"):
            resolve_secret("gsm:absent", spec)


def test_a_secret_comes_from_the_targets_own_cluster(monkeypatch, tmp_path):
    spec = load_spec("gke-cpu-hello", ["cloud.project=p", "target.cluster=c"])
    with ApiServer(tmp_path) as server, Gke(server) as gke:
        monkeypatch.setenv("MESHMARK_ENDPOINT_CONTAINER", gke.url)
        monkeypatch.setattr("components.connect.gke.access_token", lambda: "token")
        server.token = "token"
        server.objects["/api/v1/namespaces/ml/secrets/hub"] = {"data": {"token": ENCODED}}

        assert resolve_secret("k8s:ml/hub/token", spec) == "hunter2"
        with pytest.raises(UnavailableError, match="has no key other"):
            resolve_secret("k8s:ml/hub/other", spec)
