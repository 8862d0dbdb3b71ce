"""The target `ray` on a real cluster, reached by address, with a token."""

import json
import signal
import subprocess
import uuid

import psutil
import pytest

from components.core.readiness import Level
from components.targets.base import FailureReason, GangState, HostState
from tests.cli import MESHMARK, meshmark_json
from tests.cluster.objects import eventually, read_on, when_all
from tests.components.targets.gangs import gang_of
from tests.observer.on_targets import CASES

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(1200)]

PRETEND_TPUS = "target.resources.TPU=4"


@pytest.fixture
def here(ray_cluster):
    """Overrides that put a run on the cluster, where it must leave nothing."""
    yield ray_cluster.overrides
    assert eventually(ray_cluster.leftovers, lambda left: not left, timeout_s=30) == []


def shell(script, *overrides):
    return gang_of("{workload: {kind: command}}", f"workload.command={script}", *overrides)


def marked(mark):
    return [each for each in psutil.process_iter(["cmdline"]) if (each.info["cmdline"] or [])[-1:] == [mark]]


def test_hello_gets_4(here):
    result = meshmark_json("run", "hello", *here, PRETEND_TPUS, timeout=900)
    assert (result["outcome"], result["metrics"]["psum"]) == ("passed", 4)
    assert len({host["where"] for host in result["hosts"]}) == 2


@pytest.mark.parametrize("case", CASES)
def test_the_observer(case, here):
    case("python3", *here, PRETEND_TPUS)


def test_two_slices_follow_their_nodes_numbers_and_keep_others_waiting(here):
    names = ["TPU_NAME", "TPU_WORKER_ID", "MEGASCALE_SLICE_ID", "MEGASCALE_NUM_SLICES", "TPU_WORKER_HOSTNAMES"]
    script = "echo " + " ".join(f"${name}" for name in names) + "; sleep 600"
    reopen, gang = shell(script, *here, "hardware.accelerator=v4-16", "hardware.slices=2")
    reopen_other, other = shell("true", *here, "hardware.accelerator=v4-8")
    target, other_target = reopen(), reopen_other()
    try:
        target.start(gang)
        when_all(HostState.RUNNING, target, gang)
        told = [eventually(lambda host=host: read_on(target, gang, host)[0])[0].split() for host in range(4)]
        other_target.start(other)
        waiting = other_target.observe(other)
        target.stop(gang)
        assert when_all(HostState.ENDED, other_target, other).hosts[0].exit_code == 0
    finally:
        target.stop(gang)
        other_target.stop(other)

    assert ["".join(words[:4]) for words in told] == ["a002", "a102", "b012", "b112"]
    assert {len(words[4].split(",")) for words in told} == {2}
    assert (waiting.state, waiting.detail) == (GangState.QUEUED, "Ray has yet to find 1 node with 4 TPU")


def test_ctrl_c_leaves_no_task_and_no_process(here):
    mark = str(uuid.uuid4().int % 10**9 + 10**9)
    script = f"workload.command=trap '' TERM; sleep {mark} & wait"
    words = [MESHMARK, "run", "hello", *here, "workload.kind=command", script, "--json"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as run:
        try:
            eventually(lambda: run.poll() is not None or len(marked(mark)) == 2, timeout_s=600)
        finally:
            run.send_signal(signal.SIGINT)
        assert json.loads(run.communicate(timeout=400)[0])["outcome"] == "cancelled"
    assert marked(mark) == []


@pytest.mark.parametrize(
    ("overrides", "level", "words"),
    [
        (["target.token=null"], Level.NEVER, "asks for a token"),
        (["target.token=env:HOME"], Level.NEVER, "refuses the token"),
        (["hardware.accelerator=t4-1"], Level.NEVER, "needs 1 node with 1 GPU, and the cluster has 0"),
        (["hardware.accelerator=v4-32"], Level.NOT_YET, "in whole slices of 4, and the cluster has 0"),
        (["hardware.hosts=5", "target.autoscaling=true"], Level.WARNING, "waits for the autoscaler"),
    ],
)
def test_readiness_names_the_obstacle(here, overrides, level, words):
    reopen, gang = shell("true", *here, *overrides)
    assert [each.level for each in reopen().check(gang) if words in each.message] == [level]


def test_a_runtime_environment_that_cannot_be_set_up_is_not_retried(here):
    reopen, gang = shell("true", *here, "target.runtime_env.working_dir=file:///absent/code.zip")
    (target := reopen()).start(gang)
    (host,) = when_all(HostState.ENDED, target, gang).hosts
    target.stop(gang)
    assert (host.failure, "code.zip" in host.detail) == (FailureReason.CANNOT_START, True), host.detail


def test_a_nodes_shutdown_reaches_its_program_as_sigterm_and_counts_as_a_preemption(here, ray_cluster):
    script = "trap 'echo saved; exit 0' TERM; env; echo node $TPU_NAME $TPU_WORKER_ID; sleep 600 & wait"
    reopen, gang = shell(script, *here, "hardware.accelerator=v4-16", "secrets.A=env:HOME")
    (target := reopen()).start(gang)
    when_all(HostState.RUNNING, target, gang)
    log = eventually(lambda: read_on(target, gang, 1)[0], lambda lines: lines and lines[-1].startswith("node "))
    node = (log[-1].split()[1], 1)
    try:
        ray_cluster.give_notice(node)
        hosts = eventually(lambda: target.observe(gang).hosts, lambda seen: seen[1].state is HostState.ENDED)
        last_words = read_on(target, gang, 1)[0][-1]
    finally:
        target.stop(gang)
        ray_cluster.kill(node)
        ray_cluster.add(*node)

    assert (last_words, hosts[1].exit_code, hosts[1].failure) == ("saved", 0, FailureReason.PREEMPTED)
    assert (hosts[0].state, hosts[0].failure) == (HostState.RUNNING, None)
    assert [line for line in log if ray_cluster.token in line or "MESHMARK_RAY_SECRETS" in line] == []


def test_llm_trains_and_starts_again_on_the_other_slice_when_a_node_is_killed(here, ray_cluster, tmp_path):
    slow = "faults=[{kind: slow, step: 3, attempt: 0, delay: 20s}]"
    words = [MESHMARK, "run", "llm-tiny", *here, PRETEND_TPUS, "workload.steps=12", slow, "--json"]

    def has_stepped():
        return any('"loss"' in path.read_text() for path in tmp_path.glob(".meshmark/runs/*/**/logs/0/*.log"))

    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as run:
        try:
            eventually(lambda: run.poll() is not None or has_stepped(), timeout_s=600)
            ray_cluster.kill(("a", 1))
            result = json.loads(run.communicate(timeout=600)[0])
        finally:
            run.terminate()
            ray_cluster.add("a", 1)

    assert (result["outcome"], result["restarts"]) == ("passed", 1), result["reason"]
    assert (result["attempts"][0]["cause"], result["attempts"][0]["hosts"]) == ("lost", [1])
    assert result["metrics"]["final_loss"] < result["metrics"]["initial_loss"]
