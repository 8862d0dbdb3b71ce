"""A project as meshmark 0.2.0 left it. The fixture is never edited to make these tests pass."""

import json
import shutil
import socket
from pathlib import Path

import pytest

from tests.cli import meshmark, meshmark_json
from tests.test_release_0_1_0 import holds

FINISHED, KILLED = "ab-20270102-154826-9929b0", "ab-20270102-154839-acfd4c"


@pytest.fixture(autouse=True)
def _project():
    """It was written in another folder, on another machine."""
    shutil.unpack_archive(Path(__file__).parent / "fixtures/release-0.2.0/project.tar.gz")
    for file in Path(".meshmark").rglob("*.json"):
        text = file.read_text().replace("/srv/team", str(Path.cwd()))
        file.write_text(text.replace('"laptop"', json.dumps(socket.gethostname())))


def stored(name):
    return json.loads(Path(".meshmark", name, "result.json").read_text())


def test_its_experiments_suite_and_runs_open_whole():
    assert [(each["id"], each["kind"], each["state"]) for each in meshmark_json("experiments")] == [
        (FINISHED, "ab", "slower"),
        ("night", "suite", "passed"),
        (KILLED, "ab", "unavailable"),
    ]
    assert holds(meshmark_json("show", FINISHED), stored(f"experiments/{FINISHED}"))
    suite = meshmark_json("show", "nightly")
    assert holds(suite, stored("suites/night") | {"runs": [stored("runs/night-1"), stored("runs/night-2")]})
    assert len(meshmark_json("logs", f"{KILLED}-5")) == 6


def test_its_unfinished_experiment_resumes_and_keeps_its_trials():
    before = [stored(f"runs/{KILLED}-{number}") for number in range(1, 6)]

    result = meshmark_json("resume", "latest", exit_code=3)

    assert (result["experiment_id"], result["verdict"], result["pairs"]) == (KILLED, "slower", 3)
    assert [each["outcome"] for each in result["trials"][:7]] == ["passed"] * 5 + ["cancelled", "passed"]
    assert [stored(f"runs/{each['run_id']}") for each in result["trials"][:5]] == before
    assert meshmark_json("gc") == {"closed": [], "removed": [], "running": [], "errors": []}


def test_a_sweeps_history_carries_on_under_any_order_of_its_keys():
    Path("pair.yaml").write_text("benchmarks: [{spec: toy.yaml, matrix: {env.A: [x], env.MS: [10]}}]")

    points = meshmark_json("sweep", "toy.yaml", "env.MS=10,11", "env.A=x,y", "--zip")["points"]
    swept = [meshmark_json("show", each["run_id"]) for each in points]
    (in_suite,) = meshmark_json("suite", "run", "pair.yaml")["runs"]

    runs = [each["comparison"]["metrics"]["step_time_s"]["baseline_runs"] for each in (*swept, in_suite)]
    assert runs == [3, 3, 4]
    assert len(meshmark_json("history", "toy@env.MS=10,env.A=x")) == 5
    assert meshmark("report").returncode == 0
