"""`meshmark run --engine`, `cancel`, `logs` and `show`, against stand-ins that execute what they receive."""

import os
import re
import signal
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from components.campaigns import closing
from components.core.blobs.store import open_blobs
from components.core.errors import NotFoundError, UnavailableError
from components.run.supervisor import Supervisor
from components.spec.load import load_spec
from components.steps.claims import Claim, submission_of
from components.steps.parameters import decode
from components.store.progress import ProgressWriter, read_progress
from components.store.run import Run
from pipelines.engines import following, stopping
from tests.cluster.objects import eventually
from tests.standins.discovery import ServiceError
from tests.standins.pipeline import Processes, cold_process
from tests.steps import plan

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


def test_a_run_on_vertex_is_followed_to_its_result(vertex, site, command, monkeypatch, tmp_path):
    def read_and_note(run):  # The hosts wait to be seen, or they might train between two polls.
        if progress := read_progress(run):
            (tmp_path / f"saw-{progress.stage}").touch()
        return progress

    monkeypatch.setattr(following, "read_progress", read_and_note)
    settings = (
        f"workload.command=until test -e {tmp_path}/saw-train-host; do sleep 0.1; done; echo up",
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
            ProgressWriter(run).say("launch", str(answers))
        raise NotFoundError("No route.")

    clock = SimpleNamespace(monotonic=lambda: now[-1], sleep=lambda _: now.append(now[-1] + 5))
    monkeypatch.setattr(following, "time", clock)
    engine, submission = SimpleNamespace(state=state, title="KFP"), SimpleNamespace(id="1", link="")

    following.Follower(run, engine, submission).follow(lambda _: None, lambda: not answers)

    assert answers == 0


@pytest.mark.timeout(60)
def test_a_pipeline_that_stays_deleted_is_cancelled(kfp, site, command, monkeypatch):
    monkeypatch.setattr(following, "DELETED_AFTER_S", 0.3)
    once_submitted(kfp, kfp.runs.clear)

    assert "(deleted)" in command("run", "nightly.yaml", "--engine=kfp", exit_code=130)["reason"]


@pytest.mark.timeout(60)
def test_following_ends_at_the_deadline_of_a_pipeline_whose_steps_are_stuck(kfp, site, command, monkeypatch):
    monkeypatch.setattr(following, "TIMEOUT_S", 0.3)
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

    assert re.search(r"The failed tasks are: \[(build-image|check-ready)", result["reason"])
    assert f"can use {RESULTS}" in result["reason"]


def test_a_steps_image_of_another_version_is_refused_with_the_fix(kfp, site, command):
    kfp.containers = lambda: Processes({"MESHMARK_PIPELINE_VERSION": "99.0"})

    result = command("run", "nightly.yaml", "--engine=kfp", exit_code=4)

    assert "compiled by meshmark 99.0" in result["reason"]
    assert "meshmark build --steps" in result["reason"]
    assert not site.called("create")


def test_following_ends_with_a_message_when_the_store_is_lost(kfp, site, storage, command, monkeypatch):
    monkeypatch.setattr(following, "TIMEOUT_S", 0.3)
    once_submitted(kfp, lambda: storage.fail("get", *[ServiceError(403, "No access.")] * 1000))

    error = command("run", "nightly.yaml", "--engine=kfp", "--run-id=r1", exit_code=4)["error"]

    assert "Lost sight of run r1" in error
    assert "No access" in error
    assert kfp.last.state == "PENDING"


def test_following_outlasts_a_lost_engine_but_not_for_ever(kfp, site, command, monkeypatch):
    monkeypatch.setattr(following, "TIMEOUT_S", 0.5)
    once_submitted(kfp, lambda: setattr(kfp, "token", "a new one"))

    error = command("run", "nightly.yaml", "--engine=kfp", "--run-id=r1", exit_code=4)["error"]

    assert "Following through the results store" in command.errors
    assert "Lost sight of run r1" in error


def test_a_gang_that_this_machine_cannot_see_is_left_to_the_steps(kfp, site, command, monkeypatch):
    monkeypatch.setattr(stopping, "STEPS_TIMEOUT_S", 0.1)
    kfp.hold, site.on_create = True, lambda name: None
    run = Run(open_blobs(RESULTS), command("run", "nightly.yaml", "--engine=kfp", "--detach")["run_id"])
    Supervisor(run).launch()
    site.fail("get", ServiceError(403, "Not yours."))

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


def test_gc_closes_a_run_from_kfps_console_whose_exit_task_was_lost(kfp, site, command):
    kfp.hold, site.on_create = True, lambda name: None
    command("run", "nightly.yaml", "--engine=kfp", "--detach", "--run-id=r1")
    run = Run(open_blobs(RESULTS), "r1")
    run.blobs.remove(run.name("engine.json"))  # Only `meshmark run` leaves this.
    run.create("claim.json", Claim(engine_run_id=kfp.last.job_id, engine="kfp"))
    Supervisor(run).launch()
    assert command("gc")["running"] == ["r1"]

    kfp.last.cancel()

    assert "ended in Kubeflow Pipelines" in command("gc")["closed"][0]["reason"]
    assert (run.result().outcome, standing(site)) == ("cancelled", [])


def test_sigterm_for_a_vertex_containers_main_process_stops_the_hosts(vertex, site, command):
    steps = Processes(vertex.step_marks, start=cold_process)
    vertex.containers = lambda: steps
    started = command("run", "nightly.yaml", "workload.command=echo up; sleep 500", "--engine=vertex", "--detach")
    run = Run(open_blobs(RESULTS), started["run_id"])
    eventually(lambda: read_progress(run), lambda seen: seen and seen.stage == "train-host", timeout_s=300)

    vertex.last.cancelled = True  # No exit task follows.
    steps.terminate()

    assert (vertex.last.wait(), run.result().outcome, standing(site)) == ("CANCELLED", "cancelled", [])


def test_a_run_that_could_outlast_a_vertex_task_is_refused_by_the_command_and_the_plan_step(
    vertex, site, command, monkeypatch, capsys
):
    limits = ("limits.queue=1d", "limits.total=145h")

    assert "7 days" in command("run", "nightly.yaml", "--engine=vertex", *limits, exit_code=2)["error"]
    assert (
        command("run", "nightly.yaml", "--engine=vertex", "--dry-run", limits[0], "limits.total=6d")["warnings"] == []
    )
    parameters = ("nightly.yaml", " ".join(limits), Path("meshmark.yaml").read_text(), "", "1")
    monkeypatch.setenv("CLOUD_ML_JOB_ID", "1")
    with pytest.raises(SystemExit, match="2"):
        plan(*parameters)
    assert "7 days" in capsys.readouterr().err
    monkeypatch.setenv("KFP_POD_NAME", "step")
    assert decode(plan(*parameters)) == f"{RESULTS}/runs/1"


def test_kfp_keeps_artifacts_where_its_console_can_read_them(kfp, site, command):
    def request(*words):
        return command("run", "nightly.yaml", "--engine=kfp", "--dry-run", *words)["request"]

    assert "/pipelines" not in str((request()["runtime_config"], request()["pipeline_spec"].get("defaultPipelineRoot")))
    assert request("engine.root=gs://mine/artifacts")["runtime_config"]["pipeline_root"] == "gs://mine/artifacts"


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
        (
            ServiceError(403, "It is off.", reason="SERVICE_DISABLED"),
            "gcloud services enable aiplatform.googleapis.com",
        ),
        (ServiceError(403, "Permission 'aiplatform.pipelineJobs.create' denied."), "--role roles/aiplatform.user"),
        (
            ServiceError(400, "You do not have permission to act as service_account: a@b."),
            "roles/iam.serviceAccountUser",
        ),
    ],
)
def test_a_refusal_by_vertex_gives_its_fix_and_leaves_no_run(vertex, site, storage, command, refusal, fix):
    vertex.fail("create", refusal)

    assert fix in command("run", "nightly.yaml", "--engine=vertex", exit_code=4)["error"]
    assert (len(vertex.called("create")), storage.buckets["results"]) == (1, {})


@pytest.mark.parametrize(("refusals", "exit_code"), [(1, 0), (2, 4)])
def test_a_new_projects_first_pipeline_is_submitted_once_more(vertex, site, command, monkeypatch, refusals, exit_code):
    monkeypatch.setattr(following, "SUBMIT_AGAIN_AFTER_S", 0)
    vertex.refusals = refusals

    result = command("run", "nightly.yaml", "--engine=vertex", exit_code=exit_code)

    assert submission_of(Run(open_blobs(RESULTS), result["run_id"])).id == list(vertex.jobs)[1]
    assert ("--member serviceAccount:service-12@gcp-sa-aiplatform-cc" in result["reason"]) == bool(exit_code)
    assert len(vertex.jobs) == 2


@pytest.mark.parametrize("has_started", [True, False])
def test_a_clone_of_a_submitted_run_is_a_new_run(kfp, site, command, has_started):
    kfp.hold = not has_started
    run_id = command("run", "nightly.yaml", "--engine=kfp", *["--detach"] * kfp.hold)["run_id"]
    first = command("show" if has_started else "cancel", run_id)
    kfp.hold = False

    clone = kfp.execute("clone", kfp.last.pipeline, kfp.last.parameters | {"overrides": "env.A=1"}, "clone")

    assert clone.wait() == "SUCCEEDED", clone.log
    assert command("show", "clone")["spec"]["env"] == {"A": "1"}
    assert Run(open_blobs(RESULTS), run_id).result().ended_at == first["ended_at"]
