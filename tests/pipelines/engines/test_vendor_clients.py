"""The one YAML, as the kfp command, the KFP client and the Vertex SDK submit, follow, cancel and schedule it."""

import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import pytest

from components.core.blobs.store import open_blobs
from components.store.run import Run

AWKWARD = """it's "$HOME" $$ $(id) {{$}} 1.10"""


@pytest.fixture
def pipeline(command, tmp_path):
    """Its default spec prints `default` on one local host."""
    command("site", f"results={tmp_path}/results")
    command("compile", "hello", "hardware.hosts=1", "workload.kind=command", "workload.command=echo default")
    return "pipeline.yaml"


def stored(command, run_id):
    return command("show", run_id), [line["text"] for line in command("logs", run_id)]


def kfp_command(server, *words):
    done = subprocess.run(
        [Path(sys.executable).parent / "kfp", "--endpoint", server.url, *words],
        env=os.environ | {"HOME": str(Path.cwd())},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_kfp_command_runs_the_yaml_as_it_was_compiled(kfp, pipeline, command):
    kfp.on_one_machine()
    kfp.slow_to_answer = True  # The command would otherwise sleep for 5 s at a time.

    output = kfp_command(kfp, "run", "submit", "-e", "benchmarks", "-f", pipeline, "--timeout", "280")

    result, log = stored(command, kfp.last.job_id)
    assert (kfp.last.state, result["outcome"], log) == ("SUCCEEDED", "passed", ["default"])
    assert "SUCCEEDED" in output


def test_the_kfp_command_gives_another_spec_and_overrides_and_the_site_stays(kfp, pipeline, command):
    kfp.on_one_machine()
    spec = "name: typed\nworkload: {kind: command, command: 'printenv TEXT; exit 3'}"
    overrides = shlex.join(["hardware.hosts=1", f"env.TEXT={AWKWARD}"])

    kfp_command(kfp, "run", "submit", "-e", "benchmarks", "-f", pipeline, f"spec={spec}", f"overrides={overrides}")

    assert kfp.last.wait() == "FAILED"
    result, log = stored(command, kfp.last.job_id)
    assert (result["name"], result["outcome"], log) == ("typed", "failed", [AWKWARD])
    assert [name for name, code, _ in kfp.last.steps if code] == ["gate"]


def test_show_does_not_wait_for_a_pipeline_that_refused_its_input(kfp, pipeline, command):
    kfp.on_one_machine()
    kfp_command(kfp, "run", "submit", "-e", "benchmarks", "-f", pipeline, "overrides=hardware.hots=2")

    error = command("show", kfp.last.job_id, "--wait", exit_code=4)["error"]

    assert f"exit task says why: {kfp.url}/#/runs/details/{kfp.last.job_id}" in error


def test_the_kfp_command_schedules(kfp, pipeline):
    words = ("--job-name", "nightly", "--experiment-name", "benchmarks", "--pipeline-package-path", pipeline)

    kfp_command(kfp, "recurring-run", "create", *words, "--cron-expression", "0 0 2 * * *")

    (schedule,) = kfp.recurring.values()
    assert schedule["pipeline_spec"]["pipelineInfo"]["name"] == "meshmark"


@pytest.mark.filterwarnings("ignore:This client only works")
def test_the_kfp_client_schedules_follows_and_cancels(kfp, pipeline, command):
    from kfp import Client

    kfp.on_one_machine()
    client = Client(host=kfp.url)
    started = Path("started").resolve()
    overrides = f"hardware.hosts=1 workload.kind=command 'workload.command=touch {started}; sleep 500'"
    experiment = client.create_experiment("benchmarks").experiment_id
    schedule = client.create_recurring_run(
        experiment,
        "nightly",
        cron_expression="0 0 2 * * *",
        pipeline_package_path=pipeline,
        params={"overrides": overrides},
    )
    run_id = kfp.fire(schedule.recurring_run_id)
    while not started.exists():
        assert client.get_run(run_id).state == "RUNNING", kfp.last.log
        time.sleep(0.1)

    client.terminate_run(run_id)

    assert client.wait_for_run_completion(run_id, timeout=280, sleep_duration=0.2).state == "FAILED"
    run = Run.find(open_blobs("results"), run_id)
    assert run.is_closed()
    assert run.result().outcome in ("cancelled", "unavailable")  # KFP tells an exit task only that something failed.
    kfp.hold = True
    submitted = client.create_run_from_pipeline_package(pipeline, {"spec": "probe"}, experiment_name="benchmarks")
    assert kfp.executions[submitted.run_id].parameters == {"spec": "probe"}


def test_the_vertex_sdk_submits_follows_cancels_and_schedules(vertex, pipeline, command, monkeypatch):
    from google.auth.credentials import AnonymousCredentials
    from google.cloud import aiplatform
    from google.cloud.aiplatform import initializer
    from google.cloud.aiplatform.utils import gcs_utils

    # It would ask Resource Manager, whose address cannot be changed, who owns the bucket.
    monkeypatch.setattr(gcs_utils, "create_gcs_bucket_for_pipeline_artifacts_if_it_does_not_exist", lambda **_: None)
    monkeypatch.setattr(initializer, "global_config", config := initializer._Config())
    config.init(
        project="demo",
        location="us-central1",
        credentials=AnonymousCredentials(),
        api_endpoint=vertex.url,
        api_transport="rest",
    )
    vertex.on_one_machine()

    def job(name):
        return aiplatform.PipelineJob(name, pipeline, job_id=name, pipeline_root="gs://results", enable_caching=True)

    (first := job("first")).submit()
    vertex.last.wait()
    result, log = stored(command, vertex.last.job_id)
    assert (first.state.name, result["outcome"], log) == ("PIPELINE_STATE_SUCCEEDED", "passed", ["default"])

    vertex.hold = True
    (second := job("second")).submit()
    second.cancel()
    assert second.state.name == "PIPELINE_STATE_CANCELLED"

    schedule = job("third").create_schedule(cron="TZ=UTC 0 2 * * *", display_name="nightly")
    schedule.pause()
    assert vertex.schedules[schedule.resource_name]["state"] == "PAUSED"
