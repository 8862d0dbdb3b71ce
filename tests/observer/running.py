"""Runs of the programs in tests/programs/observed.py. OBSERVED_PYTHON names a Python with another JAX."""

import json
import os
import sys
from pathlib import Path

from tests.cli import meshmark, meshmark_json
from trainer.observer.host import MARK

PYTHON = os.environ.get("OBSERVED_PYTHON", sys.executable)
PROGRAMS = Path(__file__).parents[1] / "programs/observed.py"
IMPATIENT = ("limits.stall=3s", "limits.restarts=0")


def program(name):
    return [PYTHON, str(PROGRAMS), name]


def run(command, *overrides, hosts=1, exit_code=0, env=None, through=(), **workload):
    workload = {"kind": "command", "command": command, "parser": "json", **workload}
    spec = {"name": "toy", "hardware": {"hosts": hosts, "devices_per_host": 1}, "workload": workload}
    return meshmark_json("run", json.dumps(spec), *overrides, exit_code=exit_code, env=env, through=through)


def log(*flags, host=0):
    return meshmark("logs", "latest", f"--host={host}", *flags).stdout.splitlines()


def records(event):
    every = (json.loads(line.removeprefix(MARK)) for line in log("--observer") if line.startswith(MARK))
    return [each for each in every if each["event"] == event]
