"""The compiled pipeline inside a user's own."""

import json
from pathlib import Path

import pytest

from components.spec.load import load_spec
from components.steps.parameters import decode, encode
from components.store.run import Run
from pipelines.dag.compiler import pipeline_document
from tests.standins.pipeline import Execution, Processes
from tests.steps import clean_up, plan

TRUE = "workload.kind=command workload.command=true hardware.hosts=1"


@pytest.fixture(scope="module")
def pipeline():
    return pipeline_document(load_spec("hello", site=""))


@pytest.mark.parametrize(
    ("words", "outcome"),
    [
        ("gate.max.wall_time_s=0.0001", "regressed"),
        ("secrets.A=env:NOT_SET", "unavailable"),  # Found by check-ready.
        ("image.source=file:///no/such.git", "unavailable"),  # Found by build-image.
        ("workload.command=false", "failed"),
    ],
)
def test_report_only_gives_every_outcome_and_succeeds(pipeline, tmp_path, words, outcome):
    store = tmp_path / "100% python3"
    parameters = {"spec": "hello", "overrides": encode(f"{TRUE} {words} 'results={store}'"), "report_only": True}
    execution = Execution(pipeline, parameters, "job", Processes(), exit_task_on_cancel=False)
    execution.start()

    assert execution.wait() == "SUCCEEDED", execution.log
    assert execution.outputs == {"outcome": outcome, "run_id": "job", "result": f"{store}/runs/job/result.json"}
    assert json.loads(Path(execution.outputs["result"]).read_text())["outcome"] == outcome


def first_step(step, task, spec, overrides="", **more):
    return Run.at(decode(plan(spec, overrides, "", "", "job", step=step, task_id=task, **more)))


@pytest.mark.parametrize("run_id", ["", "mine"])
def test_each_copy_gets_its_own_run_and_its_exit_task_spares_the_other(run_id):
    one, other = (("hello", f"env.COPY={number}", "", run_id, "job") for number in (1, 2))
    first, second, retried = (
        Run.at(decode(plan(*parameters, task_id=task))) for task, parameters in (("a", one), ("b", other), ("b", other))
    )

    clean_up(*other, task_id="b's exit")

    name = run_id or "job"
    assert [run.id for run in (first, second, retried)] == [name, f"{name}-2", f"{name}-2"]
    assert (first.halted(), second.is_closed()) == (None, True)


def test_both_first_steps_of_a_copy_get_one_run_in_whatever_order_they_arrive():
    def run_of(step, task, copy, report_only=""):
        return first_step(step, task, "hello", copy, report_only=bool(report_only)).id

    arrivals = [
        (("build-image", "a1", ""), "job"),
        (("check-ready", "b2", "hardware.hosts=2"), "job-2"),  # The same spec, from other parameters.
        (("check-ready", "c2", "", "1"), "job-3"),
        (("build-image", "b1", "hardware.hosts=2"), "job-2"),
        (("check-ready", "a2", ""), "job"),
        (("build-image", "c1", "", "1"), "job-3"),
    ]

    assert [(task, run_of(*task)) for task, _ in arrivals] == arrivals


def test_a_copy_with_the_same_parameters_is_refused_while_the_first_runs_and_spares_it(capsys):
    first = first_step("check-ready", "a", "hello")
    with pytest.raises(SystemExit):
        first_step("check-ready", "b", "hello")

    states = []
    for task in ("b's exit", "b's exit", "a's exit"):  # The first is retried.
        clean_up("hello", "", "", "", "job", task_id=task)
        states.append((first.halted() is not None, first.is_closed()))

    assert "Give each a run_id" in capsys.readouterr().err
    assert states == [(False, False), (False, False), (True, True)]


@pytest.mark.parametrize("later", ["hardware: {hosts: 3}", "hardware: {hots: 3}", None])
def test_the_spec_stands_as_the_first_step_read_it(tmp_path, later):
    (file := tmp_path / "spec.yaml").write_text("hardware: {hosts: 1}")
    first = first_step("check-ready", "a", str(file))
    file.write_text(later) if later else file.unlink()

    second = first_step("build-image", "b", str(file))

    assert (first.id, second.id, second.spec.hardware.hosts) == ("job", "job", 1)


def test_a_later_copy_does_not_take_the_place_of_a_step_that_was_lost():
    first_step("check-ready", "a", "hello")
    clean_up("hello", "", "", "", "job", task_id="a's exit")

    assert [first_step(step, "b", "hello").id for step in ("build-image", "check-ready")] == ["job-2", "job-2"]
