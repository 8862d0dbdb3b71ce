"""Faults at random moments of explanations and diagnoses, whose hosts run JAX."""

import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import chdir, suppress
from pathlib import Path
from unittest import mock

import psutil

from benchmarks._command import MESHMARK
from benchmarks._live import LiveCommand
from benchmarks._repository import commit_all, git
from benchmarks._soak_batches import ENDINGS, HOST_SIGNALS, Batch, differences, leftovers, stop, unfinished

_FAULTS = 6
_PROGRAM = """import json, time
import jax, jax.numpy as jnp

@jax.jit
def update(weights):
    for _ in range(%d):
        weights = jnp.tanh(weights @ weights)
    return weights

weights = jnp.ones((300, 300))
for step in range(1, 26):
    time.sleep(0.02)
    weights = update(weights).block_until_ready()
    print(json.dumps({"step": step}))
"""


def _explanation() -> Batch:
    spec = {
        "hardware": {"hosts": 1},
        "workload": {"kind": "command", "command": [sys.executable, "train.py"], "parser": "json"},
        "gate": {"min_runs": 3, "tolerance": 0.5},
        "limits": {"restarts": _FAULTS},
    }
    git("init", "--quiet")
    Path("toy.yaml").write_text(json.dumps(spec))
    for products, runs in ((1, ("a", "b", "c")), (100, ("slow",))):
        Path("train.py").write_text(_PROGRAM % products)
        commit_all(f"Take {products} products")
        for run in runs:
            subprocess.run([MESHMARK, "run", "toy.yaml", f"--run-id={run}"], capture_output=True, check=False)
    return Batch(
        ("explain", "slow"), lambda said: [each["cause"] for each in said.get("causes", ())][:1], ["computation"]
    )


def _diagnosis() -> Batch:
    words = ("diagnose", "hello", "faults=[{kind: slow, host: 1, delay: 0.1s}]", f"limits.restarts={_FAULTS}")
    return Batch(words, lambda said: {each["host"] for each in said.get("suspects", ()) if each["kind"] != "link"}, {1})


def _strike(live: LiveCommand, fault: str, rng: random.Random) -> bool:
    """Whether there was a process to strike."""
    with suppress(psutil.Error, IndexError):
        hosts = [each for host in range(2) for each in live.processes(JAX_PROCESS_ID=host)]
        others = live.steps() if fault == "kill a step" else live.running("process_manager.py")
        # A step that has no host to supervise may be one that is not retried.
        rng.choice(hosts if fault in HOST_SIGNALS else hosts and others).send_signal(
            HOST_SIGNALS.get(fault, signal.SIGKILL)
        )
        return True
    return False


def _disturb(batch: Batch, ending: str | None, rng: random.Random, struck: list[str]) -> list[str]:
    with LiveCommand(Path(), *batch.words) as live:
        while len(struck) < _FAULTS and live.process.poll() is None:
            time.sleep(rng.uniform(0.5, 3))
            fault = rng.choice(("kill", "preempt", "manager", "kill a step"))
            if not (fault == "kill a step" and fault in struck) and _strike(live, fault, rng):
                struck.append(fault)
        if not (ending and (open_ids := unfinished())):
            said = live.result()
            return differences(batch.wanted, batch.answer(said), said) + leftovers(live)
        stop(live, open_ids[0], ending)
        struck.append(ending)
        problems = leftovers(live)
    said = json.loads(next(Path(".meshmark").glob(f"*/{open_ids[0]}/result.json")).read_text())
    if said.get("interrupted"):
        with LiveCommand(Path(), "resume", open_ids[0]) as resumed:
            said = resumed.result()
            problems += leftovers(resumed)
    # It may have had its answer before the ending reached it.
    return problems + differences(batch.wanted, batch.answer(said), said) * (said.get("outcome") != "cancelled")


def soak(kind: str, faults: int, rng: random.Random) -> tuple[Counter[str], list[str]]:
    """At least that many faults, and what went wrong."""
    counts, problems, round_number = Counter[str](), [], 0
    with (
        tempfile.TemporaryDirectory() as folder,
        tempfile.TemporaryDirectory() as scratch,
        mock.patch.dict(os.environ, TMPDIR=scratch),
        chdir(folder),
    ):
        batch = _explanation() if kind == "explain" else _diagnosis()
        while counts.total() < faults:
            struck: list[str] = []
            found = _disturb(batch, ENDINGS[round_number % len(ENDINGS)], rng, struck)
            problems += [f"{kind} after {struck}: {problem}" for problem in found]
            counts.update(struck)
            round_number += 1
    return counts, problems
