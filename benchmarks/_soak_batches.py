"""Faults at random moments of A/Bs, bisections and suites. Their programs print fixed times, so each has one answer."""

import json
import os
import random
import signal
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import chdir, suppress
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import psutil

from benchmarks._command import MESHMARK
from benchmarks._live import LiveCommand
from benchmarks._repository import commit_all, git
from components.core.blobs.store import open_blobs
from components.store.campaign import Experiment, Suite
from components.store.run import Run

HOST_SIGNALS = {"kill": signal.SIGKILL, "preempt": signal.SIGTERM, "freeze": signal.SIGSTOP}
_SURVIVABLE = (*HOST_SIGNALS, "kill", "preempt", "manager", "kill a step")
ENDINGS = (None, "ctrl-c", "cancel", "kill meshmark")
_FAULTS = 6
_COMMITS, _SLOW = 4, 2
# While the file HOLD exists, it does not end.
_PROGRAM = """n=0
while [ $n -lt 8 ] || { [ -e "$HOLD" ] && touch "$HOLD.held"; }; do
  echo "{\\"step\\": $((n += 1)), \\"step_time_s\\": %s}"; sleep %s
done
exit ${CODE:-0}
"""


class Batch(NamedTuple):
    words: tuple[str, ...]
    answer: Callable[[dict[str, Any]], object]
    wanted: object


def _prepare() -> dict[str, Batch]:
    git("init", "--quiet")
    spec = {
        "hardware": {"hosts": 2},
        "workload": {"kind": "command", "command": ["sh", "train.sh"], "parser": "json", "reporting": "all"},
        "limits": {"stall": "2s", "restarts": _FAULTS},
        "env": {"HOLD": str(Path("hold").absolute())},
    }
    changes: list[dict[str, object]] = [{}, {"env.CODE": "3"}, {"gate.max.step_time_s": 0.05}, {}, {}]
    benchmarks = [{"spec": "toy.yaml", "set": {"name": f"toy-{n}", **each}} for n, each in enumerate(changes)]
    Path("toy.yaml").write_text(json.dumps(spec))
    Path("suite.yaml").write_text(json.dumps({"suite": "soak", "benchmarks": benchmarks}))
    Path(".gitignore").write_text("hold*\n.meshmark\n")
    commits = []
    for number in range(_COMMITS):
        Path("train.sh").write_text(_PROGRAM % ((0.06 if number >= _SLOW else 0.04,) * 2) + f"# Revision {number}\n")
        commits.append(commit_all(f"Revision {number}"))
    return {
        "ab": Batch(
            ("ab", "toy.yaml", "--base", commits[0], "--head", commits[-1]),
            lambda said: (said.get("verdict"), round(said.get("change") or 0, 6)),
            ("slower", 0.5),
        ),
        "bisect": Batch(
            ("bisect", "toy.yaml", "--good", commits[0], "--bad", commits[-1]),
            lambda said: said.get("culprit"),
            commits[_SLOW],
        ),
        "suite": Batch(
            ("suite", "run", "suite.yaml"),
            lambda said: [run["outcome"] for run in said.get("runs", ())],
            ["passed", "failed", "regressed", "passed", "passed"],
        ),
    }


def _strike(live: LiveCommand, fault: str, rng: random.Random) -> bool:
    """Whether there was a process to strike."""
    with suppress(psutil.Error, IndexError):
        if fault == "kill a step":  # Until the result is stored, the only step is the one that drives.
            victims = live.steps() if unfinished() else []
        else:
            victims = live.running("process_manager.py" if fault == "manager" else "train.sh")
        rng.choice(victims).send_signal(HOST_SIGNALS.get(fault, signal.SIGKILL))
        return True
    return False


def unfinished() -> list[str]:
    blobs = open_blobs(".meshmark")
    return [each.id for kind in (Experiment, Suite, Run) for each in kind.unfinished(blobs)]


def meshmark(*words: str) -> None:
    subprocess.run([MESHMARK, *words], capture_output=True, check=True)


def _end(live: LiveCommand, ending: str) -> str | None:
    """Returns the id of what it has ended, unless that was over already."""
    Path("hold").touch()
    while not Path("hold.held").exists():
        if live.process.poll() is not None:
            return None
        time.sleep(0.02)
    own_id = unfinished()[0]
    stop(live, own_id, ending)
    Path("hold").unlink()
    return own_id


def stop(live: LiveCommand, own_id: str, ending: str) -> None:
    if ending == "cancel":
        meshmark("cancel", own_id)
    else:
        live.process.send_signal(signal.SIGINT if ending == "ctrl-c" else signal.SIGKILL)
    live.process.wait(120)
    if ending == "kill meshmark":
        deadline = time.monotonic() + 30
        while live.processes() and time.monotonic() < deadline:
            time.sleep(0.1)
        meshmark("gc")


def leftovers(live: LiveCommand) -> list[str]:
    blobs = open_blobs(".meshmark")
    runs = (Run(blobs, run_id) for run_id in blobs.children("runs"))
    return [
        *(f"{run.id} has no stored result" for run in runs if run.exists() and not run.result()),
        *(f"{each} was left open" for each in unfinished()),
        *(f"process {process.pid} was left" for process in live.processes()),
        *(f"{path} was left" for path in Path(os.environ["TMPDIR"]).glob("meshmark-checkout-*")),
    ]


def _disturb(kind: str, ending: str | None, rng: random.Random, struck: list[str]) -> list[str]:
    batch = _prepare()[kind]
    with LiveCommand(Path(), *batch.words) as live:
        while len(struck) < _FAULTS and live.process.poll() is None:
            time.sleep(rng.uniform(0, 0.6))
            fault = rng.choice(_SURVIVABLE)
            if not (fault == "kill a step" and struck.count(fault) == 2) and _strike(live, fault, rng):  # Two retries.
                struck.append(fault)
        if not (ending and (own_id := _end(live, ending))):
            said = live.result()
            return differences(batch.wanted, batch.answer(said), said) + leftovers(live)
        struck.append(ending)
        problems = leftovers(live)
    stored = json.loads(next(Path(".meshmark").glob(f"*/{own_id}/result.json")).read_text())
    problems += differences("cancelled", stored["outcome" if kind == "suite" else "interrupted"], stored)
    if kind == "suite":
        return problems
    with LiveCommand(Path(), "resume", own_id) as resumed:
        said = resumed.result()
        return problems + differences(batch.wanted, batch.answer(said), said) + leftovers(resumed)


def differences(wanted: object, seen: object, said: dict[str, Any]) -> list[str]:
    reasons = [said.get("reason", said), *(each["reason"] for each in said.get("benchmarks", ()))]
    return [] if seen == wanted else [f"wanted {wanted}, got {seen}: {reasons}"]


def soak(kind: str, faults: int, rng: random.Random) -> tuple[Counter[str], list[str]]:
    """At least that many faults, and what went wrong."""
    counts, problems, round_number = Counter[str](), [], 0
    while counts.total() < faults:
        struck: list[str] = []
        with (
            tempfile.TemporaryDirectory() as folder,
            tempfile.TemporaryDirectory() as scratch,
            mock.patch.dict(os.environ, TMPDIR=scratch),
            chdir(folder),
        ):
            found = _disturb(kind, ENDINGS[round_number % len(ENDINGS)], rng, struck)
        problems += [f"{kind} after {struck}: {problem}" for problem in found]
        counts.update(struck)
        round_number += 1
    return counts, problems
