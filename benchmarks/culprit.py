"""`bisect`, `ab` and `gate.confirm` on a real JAX program, in a repository of 16 commits. It needs a quiet machine."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from typing import Any

from benchmarks._command import MESHMARK
from benchmarks._repository import commit_all, git

_COMMITS, _BROKEN, _SLOW = 16, 9, 12  # Counted from 1.
_TRIES = 5
_SPEC = """name: matmuls
hardware: {hosts: 1}
workload: {kind: command, command: [%s, train.py], parser: json, warmup_steps: 3}
gate: {min_runs: 3}
"""
# On one core, so that a busy loop on that core makes a slower machine.
_PROGRAM = """import json, os, time
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
import jax, jax.numpy as jnp

LAYERS = %s
step = jax.jit(lambda x: jax.lax.fori_loop(0, LAYERS, lambda _, y: jnp.tanh(y @ x), x))
x = jnp.eye(256)
for number in range(1, 61):
    began = time.perf_counter()
    step(x).block_until_ready()
    print(json.dumps({"step": number, "step_time_s": time.perf_counter() - began}))
"""


def _meshmark(*words: str) -> tuple[int, dict[str, Any]]:
    command = [MESHMARK, *words, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.returncode, json.loads(done.stdout)


def _make_commits() -> list[str]:
    git("init", "--quiet")
    Path("bench.yaml").write_text(_SPEC % sys.executable)
    for number in range(1, _COMMITS + 1):
        layers = "undefined" if number == _BROKEN else 60 if number >= _SLOW else 50
        Path("train.py").write_text(_PROGRAM % layers + f"# Revision {number}\n")
        commit_all(f"Revision {number}")
    return git("rev-list", "--reverse", "HEAD").split()


def _check(label: str, is_right: bool, seen: object) -> bool:
    print(f"{label}: {seen}{'' if is_right else '  WRONG'}", flush=True)
    return is_right


def _confirmed(commit: str) -> tuple[bool, str | None]:
    git("checkout", "--quiet", commit)
    code, result = _meshmark("run", "bench.yaml", "gate.confirm=true", "--no-record")
    return code == 3, result["comparison"].get("cause")


def _with_a_busy_core(commit: str) -> tuple[bool, str | None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"], start_new_session=True) as load:
        try:
            os.sched_setaffinity(load.pid, {min(os.sched_getaffinity(0))})
            return _confirmed(commit)
        finally:
            load.kill()


def _checks() -> list[bool]:
    commits, began = _make_commits(), time.monotonic()
    _, found = _meshmark("bisect", "bench.yaml", "--good", commits[0], "--bad", commits[-1])
    took = f"{found['reason']} {len(found['trials'])} trials in {time.monotonic() - began:.0f} s"
    checks = [_check("bisect", [each["commit"]["id"] for each in found["culprits"]] == [commits[_SLOW - 1]], took)]
    code, found = _meshmark("ab", "bench.yaml", "--base", commits[0])
    checks.append(_check("ab on the slow branch", code == 3, found["reason"]))
    git("checkout", "--quiet", commits[3])
    for _ in range(_TRIES):
        code, found = _meshmark("ab", "bench.yaml", "--base", commits[0])
        checks.append(_check("ab on a harmless branch", code != 3, found["reason"]))
    for _ in range(_TRIES):
        _meshmark("run", "bench.yaml")
    slow_commit, slow_machine = _confirmed(commits[-1]), _with_a_busy_core(commits[4])
    checks.append(_check("gate.confirm on the slow commit", slow_commit == (True, "change"), slow_commit[1]))
    checks.append(_check("gate.confirm on a busy machine", slow_machine == (True, "environment"), slow_machine[1]))
    return checks


def main() -> int:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        return not all(_checks())


if __name__ == "__main__":
    sys.exit(main())
