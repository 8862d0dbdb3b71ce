import json
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from components.errors import UnavailableError
from components.outcome import Outcome
from components.steps.finish import clean_up
from components.steps.guard import step_of
from components.steps.launch import MAX_ITERATIONS, launch, loop_items, parse_item
from components.steps.parameters import decode, encode
from components.steps.plan import plan
from components.steps.train_host import train_host
from components.store.runs import Run

COUNTING = "workload.kind=command 'workload.command=echo $JAX_PROCESS_ID >> started; sleep 0.5'"


@given(st.text())
@example("python3 {{$}} [[RunUUID]] /kfp-workspace")
@example("encoded:%41")
@example("true")
@example("1.10")
def test_a_parameter_holds_nothing_that_an_engine_rewrites(text):
    parameter = encode(text)

    assert decode(parameter) == text
    assert not any(trap in parameter for trap in ("python3", "{{", "[[", "kfp-workspace", '"', "\n", "\\"))
    with pytest.raises(json.JSONDecodeError):
        json.loads(parameter)


@pytest.mark.parametrize("hosts", [1, 5, 32, 33, 64, 1000, 16_384])
def test_the_loop_follows_every_host_once(hosts):
    parsed = [parse_item(item) for item in loop_items(hosts, "/a run/of it")]

    assert len(parsed) == hosts if hosts <= MAX_ITERATIONS else len(parsed) <= MAX_ITERATIONS
    assert [host for followed, _ in parsed for host in followed] == list(range(hosts))
    assert {run for _, run in parsed} == {"/a run/of it"}


def test_steps_that_run_twice_adopt_what_the_first_try_made():
    run, again = (plan("hello", COUNTING, "", "", "engine-1") for _ in range(2))
    items, items_again = launch(run), launch(run)
    for item in items + items_again:
        train_host(item)

    assert (run, items) == (again, items_again)
    assert sorted(Path("started").read_text().split()) == ["0", "1"]


def test_a_second_pipeline_run_with_the_same_id_is_refused_and_its_clean_up_spares_the_first(capsys):
    run = Run.at(decode(plan("hello", "", "", "nightly", "engine-1")))

    with pytest.raises(SystemExit, match="2"):
        plan("hello", "", "", "nightly", "engine-2")
    clean_up("hello", "", "", "nightly", "engine-2", "FAILED", "report.html")

    assert "was used before" in capsys.readouterr().err
    assert (run.halted(), run.result()) == (None, None)


def test_an_unresolved_placeholder_is_refused_before_anything_is_created(capsys):
    with pytest.raises(SystemExit, match="2"):
        plan("hello", "", "", "", "{{$.pipeline_job_uuid}}")

    assert "placeholder" in capsys.readouterr().err
    assert not Path(".meshmark").exists()


def test_another_version_is_named_as_the_cause_of_a_spec_that_this_one_cannot_read(monkeypatch, capsys):
    monkeypatch.setenv("MESHMARK_PIPELINE_VERSION", "99.0")

    with pytest.raises(SystemExit, match="2"):
        plan("hello", "key_of_a_later_version=1", "", "", "engine-1")

    assert "compiled by meshmark 99.0" in capsys.readouterr().err


@pytest.mark.parametrize(("state", "outcome"), [("COMPLETE", Outcome.UNAVAILABLE), ("CANCELLED", Outcome.CANCELLED)])
def test_clean_up_trusts_the_store_and_stops_a_late_launch(state, outcome):
    parameter = plan("hello", COUNTING, "", "", "engine-1")

    clean_up("hello", COUNTING, "", "", "engine-1", state, "report.html")
    with pytest.raises(SystemExit):
        launch(parameter)

    assert Run.at(decode(parameter)).result().outcome is outcome
    assert "<html" in Path("report.html").read_text()
    assert not Path("started").exists()


def test_a_refusal_that_quotes_a_credential_reaches_neither_the_log_nor_the_result(capsys):
    parameters = ("hello", "env.HF_TOKEN=hunter2hunter2", "", "", "engine-1")
    run = plan(*parameters)

    with pytest.raises(SystemExit), step_of(run, "launch"):
        raise UnavailableError("The webhook denied HF_TOKEN: hunter2hunter2.")
    clean_up(*parameters, "FAILED", "report.html")

    assert Run.at(decode(run)).result().reason == "The webhook denied HF_TOKEN: [secret]."
    assert "hunter2" not in str(capsys.readouterr()) + Path("report.html").read_text()
