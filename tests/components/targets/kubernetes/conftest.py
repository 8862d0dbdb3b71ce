import datetime

import pytest
from google.auth.credentials import Credentials

from components.core.clients.google import auth
from tests.standins.gke import ApiServer, Gke


class HourlyTokens(Credentials):
    issued = 0

    def refresh(self, request):
        self.issued += 1
        self.token = f"token-{self.issued}"
        self.expiry = datetime.datetime.now(datetime.UTC).replace(tzinfo=None) + datetime.timedelta(hours=1)


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    with ApiServer(tmp_path) as server:
        yield server


@pytest.fixture
def credentials(monkeypatch):
    tokens = HourlyTokens()
    monkeypatch.setattr(auth, "default_credentials", lambda: tokens)
    return tokens


@pytest.fixture
def gke(server, credentials, monkeypatch):
    with Gke(server) as gke:
        monkeypatch.setenv("MESHMARK_ENDPOINT_CONTAINER", gke.url)
        yield gke
