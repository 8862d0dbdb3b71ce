"""A suite that is stopped while the second of its three benchmarks runs."""

import signal
import subprocess
from pathlib import Path

import pytest

from tests.cli import MESHMARK, meshmark, meshmark_json
from tests.cluster.objects import eventually
from tests.toy_repository import ToyRepository

SUITE = """benchmarks:
  - spec: toy.yaml
    set: {workload.command: 'test $N != 2 || test -e $OUTSIDE/paused || touch $OUTSIDE/pause; sh train.sh'}
    matrix: {env.N: [1, 2, 3]}
"""


@pytest.fixture
def toy(tmp_path, monkeypatch):
    toy = ToyRepository(tmp_path, monkeypatch)
    toy.commit("Add a suite", **{"nightly.yaml": SUITE})
    return toy


def stop_a_night(toy, how=signal.SIGTERM):
    with subprocess.Popen([MESHMARK, "suite", "run", "nightly.yaml", "--run-id=mon"]) as process:
        eventually((toy.outside / "paused").exists)
        process.send_signal(how)
    (toy.outside / "pause").unlink()


@pytest.mark.parametrize(("how", "state"), [(signal.SIGTERM, "cancelled"), (signal.SIGKILL, "unavailable")])
def test_it_goes_on_with_the_rest_also_after_an_edit(toy, how, state):
    stop_a_night(toy, how)
    assert [each["state"] for each in meshmark_json("experiments")] == [state]
    Path("loss").write_text("3")

    night = meshmark_json("resume", "latest")

    assert [(run["run_id"], run["outcome"]) for run in night["runs"]] == [(f"mon-{n}", "passed") for n in (1, 4, 3)]
    assert len(list(Path(".meshmark/suite-history/nightly").iterdir())) == 1


def test_a_damaged_benchmark_runs_again(toy):
    stop_a_night(toy)
    Path(".meshmark/runs/mon-1/result.json").write_text("{")

    assert meshmark_json("resume", "mon")["reason"] == "3 passed."


def test_it_is_not_resumed_elsewhere_or_after_a_later_night(toy, monkeypatch):
    stop_a_night(toy)
    with monkeypatch.context() as patch:
        patch.chdir(toy.outside)
        assert f"cd {toy.folder}" in meshmark("resume", "mon", f"--results={toy.folder}/.meshmark").stderr
    meshmark_json("suite", "run", "nightly.yaml", "--run-id=tue")

    assert "has run again since mon, as tue" in meshmark_json("resume", "mon", exit_code=2)["error"]
    assert "There is no experiment" in meshmark_json("resume", "latest", exit_code=2)["error"]


def test_a_sweep_says_that_a_points_alert_was_not_sent(toy):
    done = meshmark("sweep", "toy.yaml", "env.N=1,2", "workload.command=false", "alerts.webhook=env:NO_SUCH_HOOK")

    assert (done.returncode != 0, "NO_SUCH_HOOK" in done.stderr.partition("alert")[2]) == (True, True)
