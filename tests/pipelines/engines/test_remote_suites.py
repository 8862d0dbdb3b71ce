"""A suite as a pipeline and as a schedule on Vertex and on KFP, with its hosts on Batch."""

import time
from pathlib import Path

import pytest

from tests.pipelines.engines.test_remote_runs import standing

SUITE = """suite: team
benchmarks:
  - {spec: nightly.yaml, set: {workload.command: "exit $CODE"}, matrix: {env.CODE: [0, 3]}}
"""
NIGHTLY = "--cron=0 2 * * *"


@pytest.fixture(autouse=True)
def _suite_file():
    Path("team.yaml").write_text(SUITE)


def test_a_suite_is_one_pipeline_that_fails_if_a_benchmark_does(vertex, site, command):
    night = command("suite", "run", "team.yaml", "--engine=vertex", exit_code=1)

    assert ([run["outcome"] for run in night["runs"]], vertex.last.wait()) == (["passed", "failed"], "FAILED")
    assert [(name, code) for name, code, _ in vertex.last.steps] == [
        ("run-campaign", 0),
        ("gate", 1),
        ("end-campaign", 0),
    ]
    assert (len(vertex.executions), standing(site)) == (1, [])


@pytest.mark.parametrize("how", ["cancel", "kill"])
def test_both_run_at_once_and_neither_outlives_the_pipeline(kfp, site, command, how):
    started = command("suite", "run", "team.yaml", "workload.command=sleep 500", "--engine=kfp", "--detach")["run_id"]
    while len(standing(site)) < 2:
        assert kfp.last.state == "RUNNING", kfp.last.log
        time.sleep(0.2)

    command("cancel", started) if how == "cancel" else kfp.last.kill_steps()

    assert (kfp.last.wait() != "SUCCEEDED", standing(site)) == (True, [])
    outcome = {"cancel": "cancelled", "kill": "unavailable"}[how]
    night = command("show", started)
    assert [each["outcome"] for each in (night, *night["runs"])] == [outcome] * 3


def test_apply_changes_the_schedule_only_when_the_file_or_the_time_has(engine, site, command):
    def apply(cron=NIGHTLY):
        (schedule,) = command("suite", "apply", "team.yaml", engine.flag, cron)["schedules"]
        assert [each["id"] for each in command("schedule", "list", engine.flag)] == [schedule["id"]]
        return schedule["action"], schedule["paused"], schedule["id"]

    first = apply()
    Path("team.yaml").write_text(f"# Only a comment is new.\n{SUITE}")
    assert (first[:2], apply()) == (("created", False), ("unchanged", False, first[2]))
    assert apply("--cron=0 3 * * *")[0] == "updated"
    command("schedule", "pause", "team", engine.flag)
    Path("nightly.yaml").write_text("workload: {kind: command, command: echo up}\nenv: {NEW: 1}")
    assert [apply("--cron=0 3 * * *")[:2] for _ in range(2)] == [("updated", True), ("unchanged", True)]


def test_each_firing_adds_to_the_same_histories(kfp, site, command):
    Path("team.yaml").write_text(f"{SUITE}cron: 0 2 * * *")
    (schedule,) = command("suite", "apply", "team.yaml", "--engine=kfp", "workload.command=true")["schedules"]
    Path("team.yaml").unlink()

    fired = []
    for _ in range(2):
        fired.append(kfp.fire(schedule["id"]))
        assert kfp.last.wait() == "SUCCEEDED"

    assert [row["run_id"] for row in command("history", "nightly@env.CODE=3")] == [f"{each}-2" for each in fired]
    assert command("show", "team")["run_id"] == fired[1]


def test_vertex_refuses_a_suite_that_could_outlast_a_step(vertex, site, command):
    Path("team.yaml").write_text(SUITE.replace("[0, 3]", str([*range(20)])) + "parallel: 1")

    for words in (["plan"], ["run"], ["apply", NIGHTLY]):
        said = command("suite", *words, "team.yaml", "--engine=vertex", exit_code=2)["error"]
        assert "takes 170h, and Vertex Pipelines cancels a step after 7 days" in said

    assert (vertex.executions, vertex.schedules) == ({}, {})
    assert (
        command("suite", "plan", "team.yaml", "--engine=vertex", "limits.total=5h")["most"]["duration_s"] == 150 * 3600
    )


def test_a_benchmark_that_cannot_run_remotely_is_named(site, command):
    Path("team.yaml").write_text(SUITE + "  - {spec: hello, set: {target.kind: local}}")

    said = command("suite", "run", "team.yaml", "--engine=vertex", exit_code=2)["error"]

    assert "benchmarks.1 (hello): This cannot run on a remote engine" in said
