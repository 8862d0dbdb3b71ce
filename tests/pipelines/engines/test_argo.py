"""What a step on in-cluster KFP learns from its own pod and workflow."""

import signal
import threading
from types import SimpleNamespace

import pytest

from components.steps import argo
from components.steps.finish import clean_up
from components.steps.guard import step_of
from components.steps.launch import launch
from components.steps.parameters import decode
from components.steps.plan import plan
from components.steps.train_host import train_host
from components.store.runs import Run
from components.targets.kubernetes import connect

POD = "/api/v1/namespaces/kubeflow/pods/step"
WORKFLOW = "/apis/argoproj.io/v1alpha1/namespaces/kubeflow/workflows/w"
EVICTED = {"conditions": [{"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}]}
PARAMETERS = ("hello", "hardware.hosts=1 workload.kind=command 'workload.command=echo up >> started'", "", "", "e-1")


@pytest.fixture
def parameter():
    return plan(*PARAMETERS)


@pytest.fixture
def objects(parameter, monkeypatch, tmp_path):
    """What the cluster holds, by path. Later steps run in its pod."""
    objects = {POD: {"metadata": {"labels": {"workflows.argoproj.io/workflow": "w"}}}, WORKFLOW: {"spec": {}}}
    (tmp_path / "namespace").write_text("kubeflow")
    monkeypatch.setenv("KFP_POD_NAME", "step")
    monkeypatch.setattr(connect, "SERVICE_ACCOUNT_FILES", tmp_path)
    monkeypatch.setattr(connect, "connect", lambda *_: SimpleNamespace(get=objects.__getitem__))
    return objects


def terminate_a_step(parameter):
    with pytest.raises(SystemExit) as ended, step_of(parameter, "train-host"):
        signal.raise_signal(signal.SIGTERM)
    return ended.value.code


@pytest.mark.parametrize(
    ("workflow", "outcome"),
    [({"spec": {"activeDeadlineSeconds": 0}}, "cancelled"), ({"spec": {}}, "unavailable"), (None, "unavailable")],
)
def test_the_exit_task_tells_a_terminated_run_from_a_killed_step(parameter, objects, workflow, outcome):
    objects[WORKFLOW] = workflow

    clean_up(*PARAMETERS, "FAILED", "report.html")

    assert Run.at(decode(parameter)).result().outcome == outcome


def test_an_evicted_step_leaves_the_gang_to_another(parameter, objects, tmp_path):
    objects[POD]["status"] = EVICTED
    (item,) = launch(parameter)

    code = terminate_a_step(parameter)
    train_host(item)
    clean_up(*PARAMETERS, "COMPLETE", "report.html")

    assert (code, Run.at(decode(parameter)).result().outcome) == (4, "passed")
    assert (tmp_path / "started").read_text() == "up\n"


@pytest.mark.parametrize("pod_is_gone", [False, True])
def test_a_step_that_is_terminated_with_no_sign_of_an_eviction_cancels_the_run(parameter, objects, pod_is_gone):
    if pod_is_gone:
        objects[POD] = None

    assert (terminate_a_step(parameter), Run.at(decode(parameter)).result().outcome) == (130, "cancelled")


@pytest.mark.timeout(60)
def test_a_cluster_that_never_answers_does_not_keep_a_terminated_step_from_the_hosts(parameter, objects, monkeypatch):
    over = threading.Event()
    monkeypatch.setattr(argo, "EVICTION_PATIENCE_S", 0.1)
    monkeypatch.setattr(connect, "connect", lambda *_: SimpleNamespace(get=lambda _: over.wait() and None))

    code = terminate_a_step(parameter)
    over.set()

    assert (code, Run.at(decode(parameter)).result().outcome) == (130, "cancelled")
