import json
import socket

import pytest
import requests

from components.errors import UnavailableError
from components.google import access
from components.google.calls import Service
from tests.standins.server import Response, StandIn


class TokenServer(StandIn):
    def __init__(self, response):
        super().__init__()
        self.response = response

    def answer(self, request):
        return self.response


@pytest.fixture(autouse=True)
def _no_credentials(monkeypatch, tmp_path):
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))
    monkeypatch.setenv("PATH", "")  # google.auth would run gcloud, which has ways of its own to reach the network.
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS", raising=False)
    access.default_credentials.cache_clear()
    yield
    access.default_credentials.cache_clear()


def log_in(tmp_path, monkeypatch, server):
    login = {"type": "authorized_user", "client_id": "a", "client_secret": "b", "refresh_token": "hunter2"}
    (tmp_path / "application_default_credentials.json").write_text(json.dumps(login))
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "p")
    monkeypatch.setattr("google.oauth2.credentials._GOOGLE_OAUTH2_TOKEN_ENDPOINT", server.url)


def test_missing_credentials_are_reported_without_touching_the_network(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("It connected"))

    with pytest.raises(UnavailableError, match="gcloud auth application-default login"):
        access.client_arguments("cloudbuild")


def test_a_damaged_credentials_file_is_one_sentence(tmp_path):
    (tmp_path / "application_default_credentials.json").write_text("{")

    with pytest.raises(UnavailableError, match=r"not a valid json file\. Run `gcloud auth"):
        access.default_credentials()


def test_a_token_is_fetched_once(tmp_path, monkeypatch):
    with TokenServer(Response(200, {"access_token": "fresh", "expires_in": 3600})) as server:
        log_in(tmp_path, monkeypatch, server)

        assert [access.access_token(), access.access_token()] == ["fresh", "fresh"]
        assert len(server.requests) == 1


def test_a_revoked_login_says_to_log_in_again(tmp_path, monkeypatch):
    with TokenServer(Response(400, {"error": "invalid_grant", "error_description": "Revoked"})) as server:
        log_in(tmp_path, monkeypatch, server)

        with pytest.raises(UnavailableError, match=r"invalid_grant: Revoked\. Run `gcloud auth") as raised:
            access.access_token()
    assert "hunter2" not in str(raised.value)


def test_credentials_are_never_sent_to_an_endpoint_without_tls(tmp_path, monkeypatch):
    with TokenServer(Response(500)) as server:
        log_in(tmp_path, monkeypatch, server)
        monkeypatch.setenv("MESHMARK_ENDPOINT_BATCH", server.url)

        assert type(access.credentials_for("batch")).__name__ == "AnonymousCredentials"
        assert access.credentials_for("container").refresh_token == "hunter2"


def test_a_service_that_stays_out_of_reach_is_unavailable():
    def call():
        tries.append(1)
        raise requests.ConnectionError

    tries = []
    with pytest.raises(UnavailableError, match="Cannot list jobs: Batch cannot be reached"):
        Service(name="batch", title="Batch", project="p", role="r").call("list jobs", call, patience_s=0.3)
    assert len(tries) > 1
