"""What the observer costs: one JAX program by its own clock, in alternating runs with and without it."""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks._command import meshmark

ROUNDS = 24
MOST_OF_A_STEP, MOST_AT_START_S = 0.005, 0.05

# The step is Python's work, so whatever the observer's thread takes of the interpreter shows in it. Its length is fixed
# by the clock but for those turns, since two shared cores would hide 0.5% in their noise.
PROGRAM = """
import json, os, sys, time
import jax, jax.numpy as jnp

step = jax.jit(lambda x: jnp.tanh(x @ x))
x = step(jnp.ones((64, 64))).block_until_ready()
start_s = time.time() - float(sys.argv[1])
began = time.perf_counter()
for number in range(40):
    until = time.thread_time() + 0.05
    while time.thread_time() < until:
        pass
    x = step(x).block_until_ready()
    print(json.dumps({"step": number}))
with open("measured", "w") as file:
    json.dump([start_s, (time.perf_counter() - began) / 40], file)
"""


def measure(folder: Path, *, observe: bool) -> tuple[float, float]:
    """From the start of the host's script to the first step's end, and the mean step."""
    command = f'exec {sys.executable} train.py "$(stat -c %.9Z "$MESHMARK_OUTPUT")"'
    workload = {"kind": "command", "command": command, "parser": "json", "observe": observe}
    spec = {"hardware": {"hosts": 1, "devices_per_host": 1}, "workload": workload, "record": False}
    if meshmark("run", json.dumps(spec), cwd=folder)["environment"]["observed"] != observe:
        raise SystemExit("the observer was not where it was meant to be")
    start_s, step_s = json.loads((folder / "measured").read_text())
    return start_s, step_s


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).joinpath("train.py").write_text(PROGRAM)
        orders = [(False, True) if at % 2 else (True, False) for at in range(ROUNDS + 1)]
        rounds = [{observe: measure(folder, observe=observe) for observe in order} for order in orders][1:]
    starts = statistics.quantiles([each[True][0] - each[False][0] for each in rounds], n=4)
    steps = statistics.quantiles([each[True][1] / each[False][1] - 1 for each in rounds], n=4)
    print(f"observer: {ROUNDS} alternating pairs of runs")
    print("  start-up {1:+.0f} ms (quartiles {0:+.0f} to {2:+.0f})".format(*(each * 1000 for each in starts)), end="")
    print(f"; the target is at most {MOST_AT_START_S * 1000:.0f}")
    print("  a step of 50 ms {1:+.2%} (quartiles {0:+.2%} to {2:+.2%})".format(*steps), end="")
    print(f"; the target is at most {MOST_OF_A_STEP:.1%}")
    return starts[1] > MOST_AT_START_S or steps[1] > MOST_OF_A_STEP


if __name__ == "__main__":
    sys.exit(main())
