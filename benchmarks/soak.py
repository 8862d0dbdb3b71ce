"""Random faults against local runs, campaigns and diagnoses: no wrong outcome, no lost result, no process left."""

import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks import _soak_batches, _soak_jax
from benchmarks._command import MESHMARK
from benchmarks._live import SMALL_LLM, LiveRun
from components.store.attempts import Attempt

RUNS, FAULTS_A_RUN = 10, 6
IN_BATCHES = {"ab": 56, "bisect": 44, "suite": 56}
WITH_JAX = {"explain": 40, "diagnose": 40}
WORDS = (*SMALL_LLM, "workload.steps=160", "limits.stall=8s", f"limits.restarts={FAULTS_A_RUN}")
NOTICE_S = 5.0

# Each fault that a run must survive, and the cause that its attempt must be given.
SURVIVABLE = {"kill": "lost", "kill while saving": "lost", "preempt": "preempted", "freeze": "hung", "manager": "lost"}
# Each fault of meshmark's own processes, and the run's outcome. A killed step is retried, and adopts the gang.
FINAL = {"ctrl-c": "cancelled", "cancel": "cancelled", "kill meshmark": "cancelled", "kill a step": "passed"}


def is_saving(live: LiveRun, since: float) -> bool:
    """Orbax writes a checkpoint under a temporary name, and renames it when it is whole."""
    try:
        return any(path.stat().st_mtime > since for path in Path(live.run.uri("checkpoints")).glob("*tmp*"))
    except FileNotFoundError:
        return False


def strike(live: LiveRun, fault: str, attempt: int, rng: random.Random) -> float:
    """Returns the moment of the blow."""
    live.wait_for_step(1, attempt)
    victim, armed_at = live.host(rng.randrange(2), attempt), time.time()
    if fault == "kill while saving":
        live.wait_for(lambda: is_saving(live, armed_at), every=0.001)
    else:
        time.sleep(rng.uniform(0, 0.7))
    if fault == "manager":
        victim = victim.parent() or victim
    victim.send_signal({"preempt": signal.SIGTERM, "freeze": signal.SIGSTOP}.get(fault, signal.SIGKILL))
    return time.time()


def survive(folder: Path, faults: list[str], loss: float, rng: random.Random, noticed: list[float]) -> list[str]:
    with LiveRun(folder, *WORDS) as live:
        blows = [strike(live, fault, attempt, rng) for attempt, fault in enumerate(faults)]
        result = live.result()
        for attempt, (fault, struck_at) in enumerate(zip(faults, blows, strict=True)):
            if fault.startswith("kill") and (end := Attempt(live.run, attempt).end()):
                noticed.append(end.at - struck_at)
        seen = (result["outcome"], [each["cause"] for each in result["attempts"]], result["metrics"].get("final_loss"))
        wanted = ("passed", [*(SURVIVABLE[fault] for fault in faults), "finished"], loss)
        return [f"{faults}: wanted {wanted}, got {seen}"] * (seen != wanted) + leftovers(live)


def end(folder: Path, fault: str, rng: random.Random) -> list[str]:
    with LiveRun(folder, *WORDS) as live:
        live.wait_for_step(rng.randint(1, 20))
        if fault == "cancel":
            subprocess.run([MESHMARK, "cancel", live.id, "--results", live.results], capture_output=True, check=True)
        elif fault == "kill a step":
            for step in live.steps():
                step.kill()
        else:
            live.process.send_signal(signal.SIGINT if fault == "ctrl-c" else signal.SIGKILL)
        live.process.wait(120)
        if fault == "kill meshmark":
            live.wait_for(lambda: not live.processes(), seconds=30)
            subprocess.run([MESHMARK, "gc", "--results", live.results], capture_output=True, check=True)
        outcome = stored.outcome if (stored := live.run.result()) else None
        return [f"{fault}: wanted {FINAL[fault]}, got {outcome}"] * (outcome != FINAL[fault]) + leftovers(live)


def leftovers(live: LiveRun) -> list[str]:
    lost = [] if live.run.result() else [f"{live.id} has no stored result"]
    return lost + [f"{live.id} left process {process.pid}" for process in live.processes()]


def main(seed: int) -> int:
    rng = random.Random(seed)
    faults = (list(SURVIVABLE) * RUNS * FAULTS_A_RUN)[: RUNS * FAULTS_A_RUN]
    rng.shuffle(faults)
    problems: list[str] = []
    noticed: list[float] = []
    with tempfile.TemporaryDirectory() as name:
        with LiveRun(Path(name), *WORDS) as calm:
            loss = calm.result()["metrics"]["final_loss"]
        for first in range(0, len(faults), FAULTS_A_RUN):
            problems += survive(Path(name), faults[first : first + FAULTS_A_RUN], loss, rng, noticed)
        for fault in FINAL:
            problems += end(Path(name), fault, rng)
    if max(noticed) > NOTICE_S:
        problems.append(f"a killed host went unnoticed for more than {NOTICE_S:g} s")
    counts = {"run": Counter([*faults, *FINAL])}
    for kind, least in (IN_BATCHES | WITH_JAX).items():
        counts[kind], found = (_soak_jax if kind in WITH_JAX else _soak_batches).soak(kind, least, rng)
        problems += found
    print(f"soak, seed {seed}: {sum(each.total() for each in counts.values())} faults")
    for kind, each in counts.items():
        print(f"  {kind}: {each.total()} {dict(each)}")
    print(f"  a killed host was noticed within {max(noticed):.2f} s")
    print(
        "\n".join(f"  MISSED {problem}" for problem in problems) or "  every outcome and final loss right, nothing left"
    )
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if len(sys.argv) > 1 else random.randrange(10**6)))
