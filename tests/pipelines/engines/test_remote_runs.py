"""`meshmark run --engine`, `cancel`, `logs` and `show`, against stand-ins that execute what they receive."""

import os
import signal
import socket
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from components.errors import UnavailableError
from components.google.access import default_credentials
from components.google.calls import NotFoundError
from components.progress import Announcer
from components.spec.load import load_spec
from components.steps.parameters import decode
from components.steps.plan import Claim
from components.store.blobs import open_blobs
from components.store.runs import Run
from components.supervision import closing
from components.supervision.supervisor import Supervisor
from pipelines.engines import following, kfp_api, stopping
from pipelines.engines.remote import submission_of
from tests.standins.discovery import ApiError
from tests.standins.pipeline import Processes

RESULTS = "gs://results/team"
KEY = "projects/demo/locations/us-central1/keyRings/ring/cryptoKeys/key"


def standing(batch):
    return [name for name, job in batch.jobs.items() if job["status"]["state"] != "DELETION_IN_PROGRESS"]


def once_submitted(engine, action):
    """Does something to a run while the command follows it."""

    def wait_and_act():
        for _ in range(3000):
            if any(request.path.endswith(tuple(engine.executions)) for request in list(engine.requests)):
                action()
                return
            time.sleep(0.1)

    engine.hold = True
    threading.Thread(target=wait_and_act, daemon=True).start()


def test_a_run_on_vertex_is_followed_to_its_result(vertex, site, command):
    settings = (
        "engine.network=projects/1/global/networks/vpc",
        "engine.labels.team=ml",
        f"engine.encryption_key={KEY}",
    )

    result = command("run", "nightly.yaml", "--engine=vertex", "cloud.service_account=me@demo.example", *settings)

    (job,) = vertex.jobs.values()
    assert f"/pipelines/runs/{job['name'].rpartition('/')[2]}?project=demo" in command.errors
    assert "train-host" in command.errors
    assert result["outcome"] == "passed"
    assert (job["serviceAccount"], job["network"]) == ("me@demo.example", "projects/1/global/networks/vpc")
    assert (job["labels"]["team"], job["encryptionSpec"]) == ("ml", {"kmsKeyName": KEY})
    assert job["runtimeConfig"]["gcsOutputDirectory"] == f"{RESULTS}/pipelines"
    assert command("show", result["run_id"]) == result
    assert [line["text"] for line in command("logs", "latest")] == ["up"]
    assert standing(site) == []


def test_cancel_removes_the_gang_of_a_detached_run_and_ends_its_pipeline(kfp, site, command):
    started = command("run", "nightly.yaml", "workload.command=sleep 500", "--engine=kfp", "--detach")
    while not site.jobs:
        assert kfp.last.state == "RUNNING", kfp.last.log
        time.sleep(0.2)

    result = command("cancel", started["run_id"])

    assert started["link"] == f"{kfp.url}/#/runs/details/{kfp.last.job_id}"
    assert (result["outcome"], standing(site)) == ("cancelled", [])
    assert kfp.last.wait() != "SUCCEEDED"
    assert command("show", "latest") == result


def test_a_run_that_is_still_queued_is_cancelled_too(engine, site, command):
    engine.hold = True
    run_id = command("run", "nightly.yaml", engine.flag, "--detach")["run_id"]

    assert command("cancel", run_id)["outcome"] == "cancelled"
    assert engine.last.state == "CANCELLED"


def test_ctrl_c_cancels_the_pipeline(engine, site, command):
    once_submitted(engine, lambda: os.kill(os.getpid(), signal.SIGINT))

    result = command("run", "nightly.yaml", engine.flag, "--run-id=r1", exit_code=130)

    assert (result["reason"], engine.last.state) == ("Stopped by SIGINT.", "CANCELLED")


def test_a_pipeline_that_is_cancelled_in_the_console_ends_the_command(engine, site, command):
    once_submitted(engine, lambda: engine.last.cancel())

    assert "was stopped in" in command("run", "nightly.yaml", engine.flag, "--run-id=r1", exit_code=130)["reason"]


@pytest.mark.timeout(60)
def test_a_run_that_is_terminated_in_kfps_console_is_cancelled_before_its_exit_task_can_guess(kfp, site, command):
    def terminate():
        kfp.last.state, kfp.last.cancelled = "RUNNING", True  # KFP says CANCELING until the exit task has ended.

    once_submitted(kfp, terminate)

    assert "(CANCELING)" in command("run", "nightly.yaml", "--engine=kfp", exit_code=130)["reason"]
    assert "Cannot cancel" not in command.errors


def test_a_stray_404_does_not_cancel_a_run(kfp, site, command):
    kfp.fail("GetRun", 404, 404)

    assert command("run", "nightly.yaml", "--engine=kfp")["outcome"] == "passed"


@pytest.mark.parametrize("sign_of_life", ["another error", "progress"])
def test_a_404_must_last_unbroken_while_the_run_shows_no_progress(sign_of_life, monkeypatch):
    run, answers, now = Run(open_blobs("results"), "r1"), 30, [1000.0]
    run.open(load_spec("hello"))

    def state(_):
        nonlocal answers
        answers -= 1
        if answers % 6 == 0 and sign_of_life == "another error":
            raise UnavailableError("The gateway is down.")
        if answers % 6 == 0:
            Announcer(run).say("launch", str(answers))
        raise NotFoundError("No route.")

    clock = SimpleNamespace(monotonic=lambda: now[-1], sleep=lambda _: now.append(now[-1] + 5))
    monkeypatch.setattr(following, "time", clock)
    engine, submission = SimpleNamespace(state=state, title="KFP"), SimpleNamespace(id="1", link="")

    assert following.Follower(run, engine, submission).follow(lambda _: None, lambda: not answers) is None


@pytest.mark.timeout(60)
def test_a_pipeline_that_stays_deleted_is_cancelled(kfp, site, command, monkeypatch):
    monkeypatch.setattr(following, "DELETED_AFTER_S", 0.3)
    once_submitted(kfp, kfp.runs.clear)

    assert "(deleted)" in command("run", "nightly.yaml", "--engine=kfp", exit_code=130)["reason"]


@pytest.mark.timeout(60)
def test_following_ends_at_the_deadline_of_a_pipeline_whose_steps_are_stuck(kfp, site, command, monkeypatch):
    monkeypatch.setattr(following, "PATIENCE_S", 0.3)
    monkeypatch.setattr(closing, "_BEFORE_LAUNCH_S", -1e6)
    run = Run(open_blobs(RESULTS), "r1")
    once_submitted(kfp, lambda: run.create("claim.json", Claim(engine_run_id="1")))

    result = command("run", "nightly.yaml", "--engine=kfp", "--run-id=r1", exit_code=4)

    assert "its deadline passed" in result["reason"]
    assert kfp.last.state == "CANCELLED"


def test_a_pipeline_that_never_starts_is_given_up_and_cancelled(engine, site, command):
    engine.hold = True

    result = command("run", "nightly.yaml", engine.flag, "limits.start=1s", exit_code=4)

    assert "did not open the run within limits.start (1s)" in result["reason"]
    assert "example.com/steps@" in result["reason"]
    assert engine.last.state == "CANCELLED"


def test_steps_that_cannot_read_the_store_end_the_run_with_what_to_check(vertex, site, command):
    vertex.containers = lambda: Processes(
        {"STORAGE_EMULATOR_HOST": "", "CLOUDSDK_CONFIG": str(Path.cwd()), "GOOGLE_APPLICATION_CREDENTIALS": ""}
    )

    result = command("run", "nightly.yaml", "--engine=vertex", exit_code=4)

    assert "The failed tasks are: [plan" in result["reason"]
    assert f"can use {RESULTS}" in result["reason"]


def test_a_steps_image_of_another_version_is_refused_with_the_fix(kfp, site, command):
    kfp.containers = lambda: Processes({"MESHMARK_PIPELINE_VERSION": "99.0"})

    result = command("run", "nightly.yaml", "--engine=kfp", exit_code=4)

    assert "compiled by meshmark 99.0" in result["reason"]
    assert "meshmark build --steps" in result["reason"]
    assert not site.called("create")


def test_following_ends_with_a_message_when_the_store_is_lost(kfp, site, storage, command, monkeypatch):
    monkeypatch.setattr(following, "PATIENCE_S", 0.3)
    once_submitted(kfp, lambda: storage.fail("get", *[ApiError(403, "No access.")] * 1000))

    error = command("run", "nightly.yaml", "--engine=kfp", "--run-id=r1", exit_code=4)["error"]

    assert "Lost sight of run r1" in error
    assert "No access" in error
    assert kfp.last.state == "PENDING"


def test_following_outlasts_a_lost_engine_but_not_for_ever(kfp, site, command, monkeypatch):
    monkeypatch.setattr(following, "PATIENCE_S", 0.5)
    once_submitted(kfp, lambda: setattr(kfp, "token", "a new one"))

    error = command("run", "nightly.yaml", "--engine=kfp", "--run-id=r1", exit_code=4)["error"]

    assert "Following through the results store" in command.errors
    assert "Lost sight of run r1" in error


def test_a_gang_that_this_machine_cannot_see_is_left_to_the_steps(kfp, site, command, monkeypatch):
    monkeypatch.setattr(stopping, "STEPS_PATIENCE_S", 0.1)
    kfp.hold, site.on_create = True, lambda name: None
    run = Run(open_blobs(RESULTS), command("run", "nightly.yaml", "--engine=kfp", "--detach")["run_id"])
    Supervisor(run).launch()
    site.fail("get", ApiError(403, "Not yours."))

    error = command("cancel", run.id, exit_code=4)["error"]

    assert "its hosts may still run" in error
    assert (run.halted().outcome, run.result(), kfp.last.state) == ("cancelled", None, "PENDING")


def test_gc_frees_the_gang_of_a_pipeline_that_was_stopped_with_no_exit_task(vertex, site, command):
    vertex.hold, site.on_create = True, lambda name: None
    run = Run(open_blobs(RESULTS), command("run", "nightly.yaml", "--engine=vertex", "--detach")["run_id"])
    Supervisor(run).launch()
    assert (command("gc")["running"], len(standing(site))) == ([run.id], 1)

    vertex.last.cancel()

    assert "ended in Vertex" in command("gc")["closed"][0]["reason"]
    assert (run.result().outcome, standing(site)) == ("cancelled", [])


def test_a_note_of_format_1_still_leads_to_its_pipeline():
    run = Run(open_blobs("results"), "r1")
    run.blobs.write("runs/r1/engine.json", b'{"format":1,"engine":"kfp","id":"6f1c","link":"http://kfp/#/runs/6f1c"}')

    assert (submission_of(run).engine, submission_of(run).id) == ("kfp", "6f1c")


def test_a_submission_whose_answer_was_lost_starts_one_run(engine, site, command):
    engine.hold = True
    engine.fail("CreateRun" if "kfp" in engine.flag else "create", 503, after_effect=True)

    started = command("run", "nightly.yaml", engine.flag, "--detach")

    assert list(engine.executions) == [started["engine_id"]]


def test_local_source_is_uploaded_first(kfp, site, storage, command):
    kfp.hold = True
    Path("code").mkdir()
    Path("code/Dockerfile").write_text("FROM scratch\n")

    run_id = command("run", "nightly.yaml", "image.ref=null", "image.source=code", "--engine=kfp", "--detach")["run_id"]

    source = Run(open_blobs(RESULTS), run_id).spec.image.source
    assert source.removeprefix("gs://results/") in storage.buckets["results"]


def test_a_dry_run_prints_the_request_that_is_then_sent(vertex, site, storage, command):
    vertex.hold = True
    words = ("run", "nightly.yaml", "--engine=vertex", "--run-id=Tonight_1")

    request = command(*words, "--dry-run")["request"]

    assert vertex.requests + storage.requests == []
    assert decode(request["pipelineJob"]["runtimeConfig"]["parameterValues"]["run_id"]) == "Tonight_1"
    command(*words, "--detach")
    (call,) = vertex.called("create")
    assert (call.body, call.parameters["pipelineJobId"]) == (request["pipelineJob"], request["pipelineJobId"])


@pytest.mark.parametrize(
    ("refusal", "fix"),
    [
        (ApiError(403, "It is off.", reason="SERVICE_DISABLED"), "gcloud services enable aiplatform.googleapis.com"),
        (ApiError(403, "Permission 'aiplatform.pipelineJobs.create' denied."), "--role roles/aiplatform.user"),
        (ApiError(400, "You do not have permission to act as service_account: a@b."), "roles/iam.serviceAccountUser"),
    ],
)
def test_a_refusal_by_vertex_gives_its_fix_and_leaves_no_run(vertex, site, storage, command, refusal, fix):
    vertex.fail("create", refusal)

    assert fix in command("run", "nightly.yaml", "--engine=vertex", exit_code=4)["error"]
    assert (len(vertex.called("create")), storage.buckets["results"]) == (1, {})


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
    monkeypatch.setattr(kfp_api, "_FIRST_PATIENCE_S", 0.1)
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
