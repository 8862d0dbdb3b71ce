"""How a step on in-cluster KFP meets Terminate, and the loss of its own pod."""

import signal
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from components.campaigns.experiments.planning import Budget, plan_ab
from components.core.blobs.store import open_blobs
from components.spec.load import load_spec
from components.steps import argo
from components.steps.entry import run_step
from components.steps.launch import launch
from components.steps.parameters import decode
from components.steps.step_context import step_of
from components.steps.train_host import train_host
from components.store.attempts import Attempt
from components.store.campaign import Experiment
from components.store.logs import stored_lines
from components.store.run import Run
from components.targets.local.target import LocalProcesses
from pipelines.engines.starting import parameters_of
from tests.cluster.objects import eventually
from tests.components.campaigns.suites.suites import open_suite
from tests.standins.argo import Argo
from tests.steps import clean_up, prepared

PROGRAM = "echo up; echo $$ >> started; until [ -e go ]; do sleep 0.1; done"
PARAMETERS = ("hello", f"hardware.hosts=1 workload.kind=command 'workload.command={PROGRAM}'", "", "", "e-1")


@pytest.fixture
def parameter():
    yield prepared(*PARAMETERS)
    Path("go").touch()


@pytest.fixture
def run(parameter):
    return Run.at(decode(parameter))


@pytest.fixture
def cluster(parameter, monkeypatch, tmp_path):
    with Argo() as server:
        server.host_steps(monkeypatch, tmp_path)
        yield server


def host_is_running():
    pid = eventually(lambda: Path("started").exists() and Path("started").read_text().strip())
    return Path("/proc", pid).exists()


def send_a_step_sigterm(parameter):
    with pytest.raises(SystemExit) as ended, step_of(parameter, "train-host"):
        signal.raise_signal(signal.SIGTERM)
    return ended.value.code


@pytest.mark.parametrize(
    ("change", "outcome"),
    [(Argo.terminate, "cancelled"), (id, "unavailable"), (lambda it: setattr(it, "forbidden", True), "unavailable")],
)
def test_the_exit_task_tells_a_terminated_run_from_a_killed_step(run, cluster, change, outcome):
    change(cluster)

    clean_up(*PARAMETERS)

    assert run.result().outcome == outcome


@pytest.mark.parametrize(
    "stop",
    [
        Argo.terminate,
        lambda cluster: cluster.workflow["spec"].update(shutdown="Stop"),
        lambda cluster: setattr(cluster, "event", "DELETED"),
    ],
    ids=["terminated", "stopped with Argo's tools", "deleted"],
)
def test_a_follower_closes_a_terminated_run_with_no_signal_and_no_exit_task(parameter, run, cluster, stop):
    (item,) = launch(parameter)
    assert host_is_running()
    threading.Timer(1, stop, [cluster]).start()

    with pytest.raises(SystemExit, match="130"):
        train_host(item)

    assert (run.result().outcome, run.is_closed(), host_is_running()) == ("cancelled", True, False)
    assert [line.text for line in stored_lines(Attempt(run, 0), 0)] == ["up"]


def test_a_launch_step_that_starts_after_terminate_starts_no_host(parameter, run, cluster):
    cluster.terminate()

    with pytest.raises(SystemExit, match="130"):
        launch(parameter)

    assert (run.result().outcome, run.result().attempts, Path("started").exists()) == ("cancelled", [], False)


def test_a_step_whose_pod_is_deleted_leaves_the_gang_to_another(parameter, run, cluster):
    (item,) = launch(parameter)

    assert (send_a_step_sigterm(parameter), run.halted(), host_is_running()) == (4, None, True)
    Path("go").touch()
    train_host(item)
    clean_up(*PARAMETERS)

    assert (run.result().outcome, len(Path("started").read_text().split())) == ("passed", 1)


def test_the_exit_task_takes_over_from_a_follower_that_kfp_does_not_retry(parameter, run, cluster):
    launch(parameter)
    assert host_is_running()
    threading.Timer(1, Path("go").touch).start()

    clean_up(*PARAMETERS)

    assert (run.result().outcome, len(Path("started").read_text().split())) == ("passed", 1)
    assert [line.text for line in stored_lines(Attempt(run, 0), 0)] == ["up"]


@pytest.mark.parametrize(
    ("change", "outcome"),
    [
        (lambda cluster: threading.Timer(1, cluster.terminate).start(), "cancelled"),
        (lambda cluster: setattr(cluster, "forbidden", True), "unavailable"),
    ],
    ids=["terminated meanwhile", "it cannot tell"],
)
def test_the_exit_task_keeps_no_hosts_that_may_be_unwanted(parameter, run, cluster, change, outcome):
    launch(parameter)
    assert host_is_running()
    change(cluster)

    clean_up(*PARAMETERS)

    assert (run.result().outcome, host_is_running()) == (outcome, False)


def test_the_exit_task_stops_the_hosts_if_its_taking_over_breaks(parameter, run, cluster, monkeypatch):
    launch(parameter)
    assert host_is_running()
    monkeypatch.setattr("components.steps.clean_up.follow_hosts", lambda *_: 1 / 0)

    with pytest.raises(ZeroDivisionError):
        clean_up(*PARAMETERS)

    assert (host_is_running(), run.result().outcome) == (False, "failed")


def test_the_exit_task_stops_the_hosts_if_it_cannot_read_whether_they_are_wanted(parameter, run, cluster):
    launch(parameter)
    assert host_is_running()
    Path(run.uri("halt.json")).write_text("{")

    with pytest.raises(SystemExit):
        clean_up(*PARAMETERS)

    assert not host_is_running()


def test_a_step_that_cannot_see_its_workflow_halts_and_stops_the_hosts_before_all_else(
    parameter, run, cluster, monkeypatch, capsys
):
    launch(parameter)
    cluster.forbidden, stop, at_first_stop = True, LocalProcesses.stop, []
    capsys.readouterr()

    def noting_stop(target, gang):
        at_first_stop.append((run.halted().outcome, Attempt(run, 0).end(), capsys.readouterr()))
        stop(target, gang)

    monkeypatch.setattr(LocalProcesses, "stop", noting_stop)

    assert (send_a_step_sigterm(parameter), run.result().outcome) == (130, "cancelled")
    assert at_first_stop[0] == ("cancelled", None, ("", ""))


@pytest.mark.timeout(60)
def test_a_cluster_that_never_answers_does_not_hold_a_step_up(parameter, run, cluster, monkeypatch):
    monkeypatch.setattr(argo, "LOOKUP_TIMEOUT_S", 0.1)
    monkeypatch.setattr(argo, "_find_workflow", lambda: time.sleep(100))

    assert (send_a_step_sigterm(parameter), run.result().outcome) == (130, "cancelled")


def test_a_step_that_has_ended_watches_no_more(parameter, run, cluster):
    before = set(threading.enumerate())
    with step_of(parameter, "train-host"):
        eventually(lambda: any(dict(each.query).get("watch") for each in cluster.requests))
    cluster.terminate()

    assert eventually(lambda: set(threading.enumerate()) <= before, timeout_s=20)
    assert run.halted() is None


@pytest.mark.parametrize("kind", ["ab", "suite"])
def test_the_exit_task_takes_over_any_campaign(cluster, kind):
    spec = load_spec("hello", ["hardware.hosts=1", "workload.kind=command", "workload.command=true"])
    if kind == "suite":
        campaign = open_suite(f"benchmarks: [{{spec: '{spec.model_dump_json()}'}}]")
    else:
        campaign = Experiment(open_blobs(spec.results), "ab-1")
        campaign.begin(plan_ab(spec, spec, Budget(max_trials=1))[1], spec)
    artifact = SimpleNamespace(path="artifact")

    run_step("end-campaign", summary=artifact, report=artifact, engine_run_id="e-2", **parameters_of(campaign))

    assert (campaign.is_closed(), [each.result().outcome for each in campaign.trials()]) == (True, ["passed"])
