import json
import socket
from types import SimpleNamespace

import pytest
import requests
from google.auth.exceptions import RefreshError, TransportError

from components.core.clients.google import auth
from components.core.clients.google.calls import Service
from components.core.clients.google.rest import RestClient
from components.core.errors import DeniedError, UnavailableError
from tests.standins.server import Response, StandIn

BATCH = Service(name="batch", title="Batch", project="p", role="r")


class Server(StandIn):
    """Gives these responses in turn, and then the last one again."""

    def __init__(self, *responses):
        super().__init__()
        self.responses = responses

    def answer(self, request):
        return self.responses[min(len(self.requests), len(self.responses)) - 1]


@pytest.fixture(autouse=True)
def _no_credentials(monkeypatch, tmp_path):
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))
    monkeypatch.setenv("PATH", "")  # google.auth would run gcloud, which has ways of its own to reach the network.
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS", raising=False)
    auth.default_credentials.cache_clear()
    yield
    auth.default_credentials.cache_clear()


def log_in(tmp_path, monkeypatch, server):
    login = {"type": "authorized_user", "client_id": "a", "client_secret": "b", "refresh_token": "hunter2"}
    (tmp_path / "application_default_credentials.json").write_text(json.dumps(login))
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "p")
    monkeypatch.setattr("google.oauth2.credentials._GOOGLE_OAUTH2_TOKEN_ENDPOINT", server.url)


def test_missing_credentials_are_reported_without_touching_the_network(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("It connected"))

    with pytest.raises(UnavailableError, match="gcloud auth application-default login"):
        auth.client_arguments("cloudbuild")


def test_a_damaged_credentials_file_is_one_sentence(tmp_path):
    (tmp_path / "application_default_credentials.json").write_text("{")

    with pytest.raises(UnavailableError, match=r"not a valid json file\. Run `gcloud auth"):
        auth.default_credentials()


def test_a_token_is_fetched_once(tmp_path, monkeypatch):
    with Server(Response(200, {"access_token": "fresh", "expires_in": 3600})) as server:
        log_in(tmp_path, monkeypatch, server)

        assert [auth.access_token(), auth.access_token()] == ["fresh", "fresh"]
        assert len(server.requests) == 1


def test_a_revoked_login_says_to_log_in_again(tmp_path, monkeypatch):
    with Server(Response(400, {"error": "invalid_grant", "error_description": "Revoked"})) as server:
        log_in(tmp_path, monkeypatch, server)

        with pytest.raises(UnavailableError, match=r"invalid_grant: Revoked\. Run `gcloud auth") as raised:
            auth.access_token()
    assert "hunter2" not in str(raised.value)


def test_credentials_are_never_sent_to_an_endpoint_without_tls(tmp_path, monkeypatch):
    with Server(Response(500)) as server:
        log_in(tmp_path, monkeypatch, server)
        monkeypatch.setenv("MESHMARK_ENDPOINT_BATCH", server.url)

        assert type(auth.credentials_for("batch")).__name__ == "AnonymousCredentials"
        assert auth.credentials_for("container").refresh_token == "hunter2"


def test_a_service_that_stays_out_of_reach_is_unavailable():
    def call():
        tries.append(1)
        raise requests.ConnectionError

    tries = []
    with pytest.raises(UnavailableError, match="Cannot list jobs: Batch cannot be reached"):
        BATCH.call("list jobs", call, timeout_s=0.3)
    assert len(tries) > 1


def from_the_metadata_server(*arguments):
    error = RefreshError(cause := TransportError(*arguments))
    error.__cause__ = cause
    return error


def refreshing_with(monkeypatch, *errors):
    """Credentials whose first refreshes raise these. Returns the ones that are still to come."""

    def refresh(request):
        if left:
            raise left.pop(0)

    left, credentials = list(errors), SimpleNamespace(valid=False, token="fresh", refresh=refresh)
    monkeypatch.setattr("google.auth.default", lambda scopes: (credentials, "p"))
    monkeypatch.setattr(auth, "_has_credentials_file", lambda: True)
    return left


@pytest.mark.parametrize(
    "outage", [TransportError("reset"), RefreshError("busy", retryable=True), from_the_metadata_server("unavailable")]
)
def test_an_outage_of_the_token_service_is_retried(monkeypatch, outage):
    left = refreshing_with(monkeypatch, outage)
    assert auth.access_token() == "fresh"

    left.append(outage)
    assert BATCH.call("list jobs", lambda: auth.default_credentials().refresh(None) or "jobs") == "jobs"


def test_a_lasting_outage_is_not_blamed_on_the_login_and_a_refusal_is_not_retried(monkeypatch):
    monkeypatch.setattr(auth, "_TOKEN_TIMEOUT_S", 1e-9)
    refusal = from_the_metadata_server("No such account", "404")
    refreshing_with(monkeypatch, TransportError("reset"), refusal)

    with pytest.raises(UnavailableError, match="Check the network"):
        auth.access_token()
    with pytest.raises(UnavailableError, match="No such account"):
        BATCH.call("list jobs", lambda: auth.default_credentials().refresh(None))


def forbidden(message, **fields):
    return Response(403, {"error": {"code": 403, "message": message, **fields}})


@pytest.mark.parametrize(
    ("message", "fix"),
    [
        ("Batch API has not been used in project 123 before or it is disabled.", "batch.googleapis.com --project 123`"),
        ("The batch.googleapis.com API requires a quota project, which is not set by default.", "set-quota-project p`"),
        ("Request had insufficient authentication scopes.", "Workload Identity"),
    ],
)
def test_a_403_that_no_role_would_cure_gets_its_own_fix(monkeypatch, message, fix):
    with Server(forbidden(message)) as server:
        monkeypatch.setenv("MESHMARK_ENDPOINT_BATCH", server.url)

        with pytest.raises(DeniedError, match=fix):
            RestClient(BATCH).send("list jobs", "jobs")


def test_a_403_that_only_means_too_many_requests_is_retried(monkeypatch):
    with Server(forbidden("Slow down", errors=[{"reason": "rateLimitExceeded"}]), Response(200, {"a": 1})) as server:
        monkeypatch.setenv("MESHMARK_ENDPOINT_BATCH", server.url)

        assert RestClient(BATCH).send("list jobs", "jobs") == {"a": 1}
