"""Programs that go wrong in the usual ways, as real processes under a real supervisor."""

import importlib.metadata
import json
import socket
import sys
from pathlib import Path

import pytest

from components.run.finalize import finalize
from components.run.supervisor import Supervisor
from components.store.attempts import Attempt
from components.store.logs import stored_lines
from tests.stored_runs import open_run

PROGRAM = Path(__file__).parents[2] / "programs/troubled.py"


def supervised(name, *overrides):
    workload = {"kind": "command", "command": [sys.executable, str(PROGRAM), name], "parser": "json"}
    run = open_run(json.dumps({"hardware": {"hosts": 2}, "workload": workload}), *overrides)
    supervisor = Supervisor(run, range(2))
    supervisor.launch()
    supervisor.follow()
    return finalize(run), run


@pytest.mark.parametrize(
    ("name", "stall", "how"), [("aborts_at_exit", 60, "SIGABRT"), ("hangs_at_exit", 3, "No progress")]
)
def test_a_program_that_fails_after_its_last_step_is_not_trained_again(name, stall, how):
    result, _ = supervised(name, "workload.steps=10", f"limits.stall={stall}s")

    assert (result.outcome, result.restarts, result.metrics["step_time_s"]) == ("failed", 0, 0.02)
    assert result.reason.startswith("Training had finished")
    assert (how in result.reason, "peer" in result.reason) == (True, False)


def test_a_device_that_is_busy_at_the_start_gets_a_restart():
    result, _ = supervised("finds_its_device_busy", "workload.steps=10")

    assert (result.outcome, result.restarts) == ("passed", 1)
    assert (result.attempts[0].cause, result.attempts[0].hosts) == ("device-busy", [1])


def test_an_earlier_warning_does_not_excuse_a_programs_own_error():
    result, _ = supervised("fails_after_a_warning", "workload.steps=10")

    assert (result.outcome, result.restarts) == ("failed", 0)
    assert "exited with code 1: label 1001 is not a class" in result.reason


def test_a_restart_does_not_hide_a_loss_that_was_not_finite():
    result, _ = supervised("diverges_and_is_killed", "workload.steps=10")

    assert (result.outcome, result.restarts, "not finite at step 4" in result.reason) == ("invalid", 1, True)


def test_what_hosts_print_while_they_are_stopped_is_stored():
    result, run = supervised("says_where_it_is_stuck", "limits.stall=3s", "limits.restarts=0")

    last = [list(stored_lines(Attempt(run, 0), host))[-1].text for host in range(2)]
    assert (result.outcome, last) == ("failed", [f"host {host} was waiting in block 12" for host in range(2)])


def test_any_host_may_be_the_one_that_reports_and_the_machine_is_recorded():
    result, _ = supervised("reports_from_host_1", "workload.steps=10", "workload.reporting=any")

    assert (result.outcome, result.metrics["step_time_s"]) == ("passed", 0.02)
    assert (result.environment.nodes, result.environment.step_timing) == ([socket.gethostname()], "reported")
    assert result.environment.packages["jax"] == importlib.metadata.version("jax")
    assert result.environment.processor.removeprefix("Arm part ") in Path("/proc/cpuinfo").read_text()


@pytest.mark.parametrize("parser", ["tqdm", "none"])
def test_a_progress_bar_is_progress(parser):
    result, _ = supervised("draws_a_bar", f"workload.parser={parser}", "limits.stall=3s")

    assert (result.outcome, result.restarts) == ("passed", 0)
    assert result.metrics.get("step_time_s") == (pytest.approx(0.05, rel=0.25) if parser == "tqdm" else None)
