"""The trainer against MaxText on the reference shape: tokens a second, cold start and peak memory.

Each contestant starts alone and is then frozen. They take turns of a few steps, so that all meet the same noise, and
one clock times them all: the arrival of their step lines. Everything runs in a network namespace with only loopback.
"""

import contextlib
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks import _maxtext
from benchmarks._command import meshmark
from benchmarks._offline import LOOPBACK_ONLY
from components.spec.load import load_spec
from components.workloads.registry import open_workload

REFERENCE_SHAPE = """
workload:
  kind: llm
  model: {layers: 4, width: 256, heads: 4, kv_heads: 4, head_size: 64, mlp_width: 1024, vocab: 4096}
  data: synthetic
  sequence_length: 256
  batch_per_device: 8
  steps: 1000
"""
_STEP_LINE = re.compile(r'completed step: \d+|"event":"step"')
_WARM_UP_STEPS = 3
_STEPS_A_TURN = 2
_COLD_STARTS = 5

Command = tuple[list[str], dict[str, str]]


class Contestant:
    def __init__(self, name: str, commands: Sequence[Command]) -> None:
        self.name = name
        self.step_times: list[float] = []
        ambient = {key: value for key, value in os.environ.items() if not key.startswith(("MALLOC_", "XLA_", "JAX_"))}
        self._began = time.perf_counter()
        self._hosts = [
            subprocess.Popen(
                argv,
                env=ambient | env | {"PYTHONUNBUFFERED": "1"},
                stdout=subprocess.DEVNULL if host else subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            for host, (argv, env) in enumerate(commands)
        ]

    def start(self, steps: int) -> None:
        self.first_step_s = self._await_step() - self._began
        for _ in range(steps - 1):
            self._await_step()
        self._signal(signal.SIGSTOP)

    def take_turn(self) -> None:
        self._signal(signal.SIGCONT)
        began = self._await_step()  # This step was cut by the pause.
        ended = max(self._await_step() for _ in range(_STEPS_A_TURN))
        self._signal(signal.SIGSTOP)
        self.step_times.append((ended - began) / _STEPS_A_TURN)

    def peak_memory(self) -> int:
        statuses = (Path(f"/proc/{host.pid}/status").read_text() for host in self._hosts)
        return sum(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses) * 1024

    def close(self) -> None:
        for host in self._hosts:
            host.kill()
            host.wait()

    def _await_step(self) -> float:
        lines = []
        for line in self._hosts[0].stdout or ():
            if _STEP_LINE.search(line):
                return time.perf_counter()
            lines.append(line)
        raise SystemExit(f"{self.name} ended early:\n{''.join(lines[-30:])}")

    def _signal(self, number: signal.Signals) -> None:
        for host in self._hosts:
            host.send_signal(number)


def meshmark_command(folder: Path, hosts: int, host: int) -> Command:
    """Just what `meshmark run` would start, with no setting of the benchmark's own."""
    spec = load_spec(REFERENCE_SHAPE, [f"hardware.hosts={hosts}"], site="")
    program = open_workload(spec).program(run_uri=str(folder), attempt=0)
    gang = {"JAX_COORDINATOR_ADDRESS": "127.0.0.1:1235", "JAX_NUM_PROCESSES": str(hosts), "JAX_PROCESS_ID": str(host)}
    return [sys.executable, *program.argv[1:]], program.env | gang


@contextlib.contextmanager
def started(name: str, venv: Path, hosts: int, steps: int = _WARM_UP_STEPS) -> Iterator[Contestant]:
    with tempfile.TemporaryDirectory() as folder:
        commands = [
            meshmark_command(Path(folder), hosts, host)
            if name == "meshmark"
            else _maxtext.command(venv, Path(folder), tuned=name == "tuned MaxText", hosts=hosts, host=host)
            for host in range(hosts)
        ]
        with contextlib.closing(Contestant(name, commands)) as contestant:
            contestant.start(steps)
            yield contestant


def judge(label: str, ratios: Sequence[float], *, least: float | None = None, most: float | None = None) -> bool:
    ratio = statistics.median(ratios)
    spread = " (quartiles {0:.2f} to {2:.2f})".format(*statistics.quantiles(ratios)) if len(ratios) > 3 else ""
    met = (least is None or ratio >= least) and (most is None or ratio <= most)
    target = f"at least {least:.2f}" if least else f"at most {most:.2f}"
    print(f"{label}: {ratio:.2f}x{spread}; target {target}: {'met' if met else 'MISSED'}", flush=True)
    return met


def race(venv: Path, hosts: int, turns: int, targets: dict[str, float]) -> list[bool]:
    verdicts = []
    with contextlib.ExitStack() as stack:
        ours, *peers = everyone = [stack.enter_context(started(name, venv, hosts)) for name in ("meshmark", *targets)]
        for _ in range(turns):
            for contestant in everyone:
                contestant.take_turn()
        for each in everyone:
            print(
                f"{each.name} on {hosts} process(es): {statistics.median(each.step_times):.3f} s a step, "
                f"first step after {each.first_step_s:.1f} s, peak memory {each.peak_memory() / 1e6:,.0f} MB"
            )
        for peer in peers:
            ratios = [theirs / own for theirs, own in zip(peer.step_times, ours.step_times, strict=True)]
            label = f"Tokens a second over {peer.name}'s, {hosts} process(es)"
            verdicts.append(judge(label, ratios, least=targets[peer.name]))
        if hosts == 1:
            stock = peers[0]
            verdicts.append(judge("Peak memory over MaxText's", [ours.peak_memory() / stock.peak_memory()], most=1))
    return verdicts


def share_of_matmul_rate() -> bool:
    """By a run's own metrics: its median step, against its best trial of square matmuls."""
    with tempfile.TemporaryDirectory() as folder:
        metrics = meshmark("run", REFERENCE_SHAPE, "hardware={hosts: 1}", "workload.steps=20", cwd=folder)["metrics"]
    share = metrics["tflops_per_device"] / metrics["matmul_tflops_per_device"]
    return judge("FLOP/s over the machine's matmul rate", [share], least=0.85)


def cold_starts(venv: Path) -> bool:
    """In alternating pairs, each with an empty compilation cache. The race has already warmed the file cache."""
    pairs = [[_cold_start_s(name, venv) for name in ("meshmark", "MaxText")] for _ in range(_COLD_STARTS)]
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    label = f"Cold start over MaxText's ({ours:.1f} s against {theirs:.1f} s)"
    return judge(label, [own / peer for own, peer in pairs], most=1 / 3)


def _cold_start_s(name: str, venv: Path) -> float:
    with started(name, venv, hosts=1, steps=1) as contestant:
        return contestant.first_step_s


def main() -> int:
    venv = _maxtext.install()
    if "--isolated" not in sys.argv:
        return subprocess.call([*LOOPBACK_ONLY, sys.executable, "-m", "benchmarks.maxtext", "--isolated"])
    verdicts = race(venv, hosts=1, turns=9, targets={"MaxText": 2.5, "tuned MaxText": 1.4})
    verdicts[0] |= share_of_matmul_rate()  # Either will do, since that rate is the limit.
    verdicts.append(cold_starts(venv))
    verdicts += race(venv, hosts=2, turns=9, targets={"tuned MaxText": 2.0})
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
