"""Reaching a remote engine: its address, credentials and tokens."""

import socket
from pathlib import Path

import pytest

from components.core.clients.google.auth import default_credentials
from pipelines.engines.kfp import api


def test_without_credentials_vertex_is_not_called(site, storage, command, monkeypatch, tmp_path):
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS", raising=False)
    default_credentials.cache_clear()

    error = command("run", "nightly.yaml", "--engine=vertex", exit_code=4)["error"]

    assert "gcloud auth application-default login" in error
    assert not storage.requests


def test_a_multi_user_kfp_gets_the_token_and_the_namespace(kfp, site, storage, command, monkeypatch):
    kfp.hold, kfp.token, kfp.profiles = True, "the-token", ["ana"]
    monkeypatch.setenv("KFP_TOKEN", "the-token\n")
    words = ("run", "nightly.yaml", "--engine=kfp", "--detach", "engine.service_account=runner")

    assert "engine.token=env:KFP_TOKEN" in command(*words, exit_code=4)["error"]
    words += ("engine.token=env:KFP_TOKEN",)
    assert "Set engine.namespace" in command(*words, exit_code=2)["error"]
    assert "not authorized in namespace bo" in command(*words, "engine.namespace=bo", exit_code=4)["error"]
    for _ in range(2):
        command(*words, "engine.namespace=ana")

    (experiment,) = kfp.experiments.values()
    assert (experiment["display_name"], experiment["namespace"]) == ("benchmarks", "ana")
    assert [run["service_account"] for run in kfp.runs.values()] == ["runner"] * 2
    sent = [request.body for request in kfp.requests]
    assert not any(b"the-token" in data for data in (*sent, *storage.buckets["results"].values()))


def test_a_notebooks_mounted_token_is_used(kfp, site, command):
    kfp.hold, kfp.token = True, "mounted"
    Path("token").write_text("mounted")

    assert command("run", "nightly.yaml", "--engine=kfp", "--detach")["engine_id"] in kfp.runs


def test_a_wrong_kfp_address_is_explained(kfp, site, command, monkeypatch):
    monkeypatch.setattr(api, "_FIRST_TIMEOUT_S", 0.1)
    words = ("run", "nightly.yaml", "--engine=kfp", "--endpoint")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        error = command(*words, f"http://127.0.0.1:{unused.getsockname()[1]}", exit_code=4)["error"]

    assert "kubectl port-forward" in error
    assert "ends in /pipeline" in command(*words, f"{kfp.url}/dashboard", exit_code=4)["error"]
    assert "secret" not in command(*words, "http://me:secret@127.0.0.1", exit_code=2)["error"]


def test_a_failed_tls_handshake_is_explained(kfp, site, command):
    error = command("run", "nightly.yaml", "--engine=kfp", f"--endpoint=https://{kfp.address}", exit_code=4)["error"]

    assert "SSL_CERT_FILE" in error


@pytest.mark.parametrize("endpoint", ["me:s3cret@127.0.0.1", "http://127.0.0.1/?token=s3cret"])
def test_a_refused_endpoint_that_may_hold_a_secret_is_not_repeated(command, endpoint):
    error = command("run", "gke-cpu-hello", "--engine=kfp", "--endpoint", endpoint, exit_code=2)["error"]

    assert "engine.token" in error
    assert "s3cret" not in error


def test_neither_the_token_nor_a_password_in_kfps_variables_is_shown_or_stored(
    kfp, site, storage, command, monkeypatch
):
    kfp.hold, kfp.token = True, "s3cret-token"
    monkeypatch.setenv("KF_PIPELINES_ENDPOINT", f"http://me:s3cret@{kfp.address}")
    monkeypatch.setenv("KF_PIPELINES_UI_ENDPOINT", f"http://me:s3cret@{kfp.address}/ui")
    monkeypatch.setenv("KFP_TOKEN", kfp.token)
    command("site", "engine.token=env:KFP_TOKEN")
    run = ("run", "nightly.yaml", "--engine=kfp")
    schedule = ("schedule", "create", "nightly.yaml", "--engine=kfp", "--cron=0 2 * * *")
    passing = [("compile", "nightly.yaml"), (*run, "--dry-run"), (*run, "--detach"), ("cancel", "latest"), schedule]

    said = [(command(*words), command.errors) for words in passing]
    monkeypatch.setenv("KF_PIPELINES_ENDPOINT", f"http://me:s3cret@{kfp.address}/dashboard")
    said.append(command(*run, exit_code=4))
    monkeypatch.setenv("KFP_TOKEN", "s3cret\nand more")
    said.append(command(*run, exit_code=2))

    kept = (Path("pipeline.yaml").read_text(), storage.buckets["results"], [each.body for each in kfp.requests])
    assert "s3cret" not in repr((said, kept))


@pytest.mark.parametrize("engine_name", ["local", "vertex"])
@pytest.mark.parametrize("words", ["run hello", "ab hello", "bisect hello --good=a --bad=b", "suite run suite.yaml"])
def test_an_endpoint_is_refused_where_it_would_be_ignored(command, words, engine_name):
    refused = command(*words.split(), f"--engine={engine_name}", "--endpoint=http://localhost:1", exit_code=2)

    assert "Add --engine kfp" in refused["error"]
