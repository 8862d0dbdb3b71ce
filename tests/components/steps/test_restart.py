"""A train-host step on a remote engine, whose supervision crashes."""

import os
import signal
from pathlib import Path

import pytest

from components.core.retry import RESTARTS
from components.run.supervisor import Supervisor
from components.steps.launch import launch
from components.steps.parameters import decode
from components.steps.train_host import train_host
from components.store.attempts import Attempt
from components.store.logs import stored_lines
from components.store.run import Run
from tests.steps import clean_up, prepared

PROGRAM = "for n in $(seq 30); do echo $n; sleep 0.05; done; until [ -e go ]; do sleep 0.05; done"
PARAMETERS = ("hello", f"hardware.hosts=1 workload.kind=command 'workload.command={PROGRAM}'", "", "", "e-1")


def killed():
    os.kill(os.getpid(), signal.SIGKILL)


def broken():
    raise KeyError("status")


@pytest.fixture
def follow(monkeypatch):
    """Runs the step, with a crash after each of its first looks. It gives the step's exit code, and the result."""

    def step(crash, times):
        parameter, reconcile = prepared(*PARAMETERS), Supervisor.reconcile
        (item,) = launch(parameter)

        def crashing(supervisor, **options):
            end = reconcile(supervisor, **options)
            if (crashes := len(list(Path().glob("crash-*")))) < times:
                Path(f"crash-{crashes}").touch()
                crash()
            Path("go").touch()
            return end

        with monkeypatch.context() as remote:
            remote.setenv("CLOUD_ML_JOB_ID", "1")
            remote.setattr(Supervisor, "reconcile", crashing)
            try:
                code = train_host(item) or 0
            except SystemExit as ended:
                code = ended.code
        clean_up(*PARAMETERS)
        return code, Run.at(decode(parameter))

    return step


@pytest.mark.parametrize("crash", [killed, broken])
def test_a_crash_costs_no_restart_of_the_gang_and_no_line(follow, crash):
    code, run = follow(crash, RESTARTS)

    assert (code, run.result().outcome, run.result().restarts) == (0, "passed", 0)
    assert [int(line.text) for line in stored_lines(Attempt(run, 0), 0)] == list(range(1, 31))


@pytest.mark.parametrize(
    ("crash", "exit_code", "outcome", "words"),
    [(killed, 137, "unavailable", "was killed"), (broken, 1, "failed", "train-host step broke: KeyError")],
)
def test_a_step_that_keeps_crashing_gives_up(follow, crash, exit_code, outcome, words):
    code, run = follow(crash, RESTARTS + 1)

    assert (code, run.result().outcome, Attempt(run, 0).has("gone")) == (exit_code, outcome, True)
    assert words in run.result().reason
