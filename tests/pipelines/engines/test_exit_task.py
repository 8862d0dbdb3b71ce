from types import SimpleNamespace

import pytest

from components.steps.finish import clean_up
from components.steps.parameters import decode
from components.steps.plan import plan
from components.store.runs import Run
from components.targets.kubernetes import connect


@pytest.mark.parametrize(
    ("workflow", "outcome"),
    [({"spec": {"activeDeadlineSeconds": 0}}, "cancelled"), ({"spec": {}}, "unavailable"), (None, "unavailable")],
)
def test_it_tells_a_run_that_was_terminated_in_kfp_from_a_killed_step(monkeypatch, tmp_path, workflow, outcome):
    run = Run.at(decode(plan("hello", "", "", "", "engine-1")))
    objects = {
        "/api/v1/namespaces/kubeflow/pods/step": {"metadata": {"labels": {"workflows.argoproj.io/workflow": "w"}}},
        "/apis/argoproj.io/v1alpha1/namespaces/kubeflow/workflows/w": workflow,
    }
    (tmp_path / "namespace").write_text("kubeflow")
    monkeypatch.setenv("KFP_POD_NAME", "step")
    monkeypatch.setattr(connect, "SERVICE_ACCOUNT_FILES", tmp_path)
    monkeypatch.setattr(connect, "connect", lambda *_: SimpleNamespace(get=objects.__getitem__))

    clean_up("hello", "", "", "", "engine-1", "FAILED", "report.html")

    assert run.result().outcome == outcome
