"""However a run is stopped, its hosts end and it has a result."""

import signal
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks._live import ENGINE, LiveRun
from components.run.readiness import prospective_gang
from components.spec.load import load_spec
from components.store.attempts import Attempt
from components.targets.base import FailureReason, GangState, HostState
from components.targets.registry import open_target
from pipelines.api.runs import collect_garbage
from tests.cli import MESHMARK, meshmark_json

# Hosts that ignore SIGTERM, and leave a child outside their process group.
STUBBORN = "trap '' TERM; setsid sleep 600 & echo up; touch up-$JAX_PROCESS_ID; sleep 600"
# The engine has its own files in the temporary folder, and makes some for each step.
ONCE_FOLLOWED = "until grep -q train-host $MESHMARK_OUTPUT/../progress.json; do sleep 0.05; done"
WORDS = ("hello", "hardware.hosts=3", "workload.kind=command", f"workload.command={STUBBORN}")


@pytest.fixture
def live(tmp_path):
    with LiveRun(tmp_path, *WORDS) as live:
        live.wait_for(lambda: live.progress().stage == "train-host" and len(list(tmp_path.glob("up-*"))) == 3)
        yield live


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_every_host_even_when_it_is_repeated(live, number):
    for _ in range(3):
        live.process.send_signal(number)
        time.sleep(0.05)

    assert (live.result()["outcome"], live.process.returncode) == ("cancelled", 130)
    assert not live.processes()


def test_cancel_stops_a_run_that_gc_leaves_alone_and_its_logs_remain(live):
    assert meshmark_json("gc", "--results", live.results)["running"] == [live.id]

    cancelled = meshmark_json("cancel", live.id, "--results", live.results)

    assert not live.processes(MESHMARK_RUN_ID=live.id)
    assert cancelled["outcome"] == "cancelled"
    assert (live.result(), live.process.returncode) == (cancelled, 130)
    lines = meshmark_json("logs", live.id, "--results", live.results)
    assert [(line["host"], line["text"]) for line in lines] == [(0, "up"), (1, "up"), (2, "up")]


def test_when_meshmark_is_killed_the_hosts_end_and_gc_closes_the_run(live):
    assert live.running(ENGINE)
    live.process.kill()
    live.wait_for(lambda: not live.processes(MESHMARK_RUN_ID=live.id) and not live.running(ENGINE), seconds=60)

    assert live.run.result() is None
    assert [each["run_id"] for each in meshmark_json("gc", "--results", live.results)["closed"]] == [live.id]
    assert live.run.result().outcome == "cancelled"
    assert not live.processes()
    assert not meshmark_json("gc", "--results", live.results)["closed"]


def test_a_killed_run_leaves_no_scratch_and_is_not_charged_for_the_wait_for_gc(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    with LiveRun(tmp_path, *WORDS, "hardware.price_per_host_hour=3600") as live:
        live.wait_for(lambda: live.progress().stage == "train-host")
        live.process.kill()
        live.wait_for(lambda: not live.processes(MESHMARK_RUN_ID=live.id) and not any(scratch.glob("*scratch*")))
        held_s, now = time.time() - Attempt(live.run, 0).start().at, time.time
        monkeypatch.setattr(time, "time", lambda: now() + 5 * 3600)
        collect_garbage(live.run.blobs)

    metrics = live.run.result().metrics
    assert 0 < metrics["wall_time_s"] < held_s + 5
    assert metrics["cost"] <= 3 * metrics["wall_time_s"]
    assert list(scratch.glob("meshmark*/*")) == []


def test_a_frozen_step_does_not_hang_the_run(tmp_path):
    with LiveRun(tmp_path, *WORDS, "limits.stall=3s", "workload.command=while echo; do sleep 0.1; done") as live:
        live.wait_for(lambda: live.progress().stage == "train-host")
        for step in live.steps():
            step.suspend()

        assert (live.result()["outcome"], "was frozen" in live.run.result().reason) == ("unavailable", True)
        assert not live.processes()


def test_a_killed_step_is_retried_and_adopts_the_gang(tmp_path):
    program = "workload.command=echo $$ >> started; until [ -e go ]; do sleep 0.05; done"
    with LiveRun(tmp_path, *WORDS, "hardware.hosts=1", program) as live:
        live.wait_for(lambda: live.progress().stage == "train-host")
        (step,) = live.steps()
        step.kill()
        live.wait_for(lambda: [each for each in live.steps() if each != step])
        (tmp_path / "go").touch()

        assert (live.result()["outcome"], live.process.returncode) == ("passed", 0)
        assert (len((tmp_path / "started").read_text().split()), live.processes()) == (1, [])


def test_the_hosts_end_if_the_process_that_starts_the_steps_is_killed(live):
    steps = live.steps()
    steps[0].parent().kill()
    for step in steps:
        step.kill()

    assert (live.result()["outcome"], live.processes()) == ("unavailable", [])


def test_hosts_end_at_their_deadline_with_nobody_watching(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    spec = load_spec("hello", ["workload.kind=command", "workload.command=sleep 600"])
    target, gang = open_target(spec), replace(prospective_gang(spec, "run"), expires_at=time.time() + 0.5)

    target.start(gang)
    while any(host.state is not HostState.ENDED for host in target.observe(gang).hosts):
        time.sleep(0.05)

    assert {(host.failure, host.detail) for host in target.observe(gang).hosts} == {
        (FailureReason.LOST, "it reached its deadline")
    }
    assert target.remove_expired(time.time()) == [gang.name]
    assert target.observe(gang).state is GangState.ABSENT


def test_a_child_with_its_own_session_and_environment_ends_with_the_gang():
    script = "env -i setsid sh -c 'sleep 600 & echo $! > pid; wait' & until [ -s pid ]; do sleep 0.05; done"

    meshmark_json("run", "hello", "hardware.hosts=1", "workload.kind=command", f"workload.command={script}")

    assert not Path("/proc", Path("pid").read_text().strip()).exists()


def with_small_disk(script):
    """`disk` holds 4 MiB, and $0 is meshmark."""
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True, check=False).returncode:
        pytest.skip("needs a mount namespace, to make a small disk")
    Path("disk").mkdir()
    script = f"mount -t tmpfs -o size=4m none disk\n{script}"
    return subprocess.run(["unshare", "-rm", "sh", "-c", script, MESHMARK], capture_output=True, text=True, check=False)


def test_a_temporary_folder_that_is_full_for_a_while_loses_no_line():
    program = f"{ONCE_FOLLOWED}; cat /dev/zero > disk/hog 2>/dev/null; seq 3000; sleep 1; rm disk/hog"

    done = with_small_disk(
        f"TMPDIR=$PWD/disk $0 run hello hardware.hosts=1 workload.kind=command 'workload.command={program}'"
    )

    assert done.returncode == 0, done.stdout + done.stderr
    assert [line["text"] for line in meshmark_json("logs", "latest")] == [str(number) for number in range(1, 3001)]


def test_a_temporary_folder_that_stays_full_is_not_blamed_on_the_program():
    program = f"echo $$ > pid; {ONCE_FOLLOWED}; cat /dev/zero > disk/hog; while seq 1000; do sleep 0.1; done"

    done = with_small_disk(
        "TMPDIR=$PWD/disk $0 run hello hardware.hosts=1 workload.kind=command limits.stall=2s "
        f"'workload.command={program}'; echo exit $?; ls disk/meshmark-0"
    )

    assert done.stdout.endswith("exit 4\n"), done.stdout + done.stderr
    assert "is full. Free some space, or point TMPDIR elsewhere" in done.stdout
    assert not Path("/proc", Path("pid").read_text().strip()).exists()


def test_a_disk_that_fills_stops_the_hosts_and_harms_no_earlier_result():
    script = """
        run() { "$0" run hello hardware.hosts=1 workload.kind=command "workload.command=$1" results=disk --run-id $2; }
        run true first && cp disk/runs/first/result.json before
        run 'echo $$ > pid; cat /dev/zero > disk/hog; while echo more; do sleep 0.1; done' second
        echo "exit $?"; cmp before disk/runs/first/result.json && echo intact
    """

    done = with_small_disk(script)

    assert done.stdout.endswith("exit 4\nintact\n"), done.stdout + done.stderr
    assert "The disk is full" in done.stderr
    assert "Traceback" not in done.stderr
    assert not Path("/proc", Path("pid").read_text().strip()).exists()
