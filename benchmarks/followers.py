"""256 local hosts, followed by 8 steps and as 0.1.0 did: lost lines, the time to notice a death, and memory."""

import multiprocessing
import os
import random
import shlex
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, chdir, redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import psutil

from components.run import supervisor
from components.steps import launch
from components.steps.claims import Request
from components.steps.clean_up import clean_up
from components.steps.launch import build_image
from components.steps.parameters import decode, encode
from components.steps.plan import plan
from components.steps.train_host import train_host
from components.store.attempts import Attempt
from components.store.logs import stored_lines
from components.store.run import Readiness, Run
from components.targets.base import MAX_FOLLOWERS, usual_looks_per_poll
from components.targets.local.target import LocalProcesses

HOSTS, LINES, ROUNDS = 256, 200, 12
_MANY = 32
_STEP_MIB = 512  # What a step requests.
_POLL_S = 9.0  # The Kubernetes targets' pace at this size.
_PROGRAM = f"seq {LINES}; echo $$ > pid-$JAX_PROCESS_ID; exec sleep 600"


def _await(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit("The steps did not get there within two minutes.")
        time.sleep(0.02)


def follow(steps: int, victim: int) -> tuple[float, int, float]:
    """Seconds from a host's death to the attempt's end, logs that are not whole, and the largest step's MiB."""
    words = (f"hardware.hosts={HOSTS}", "limits.restarts=0", "workload.kind=command", f"workload.command={_PROGRAM}")
    request = Request("hello", encode(shlex.join(words)), engine_run_id="followers")
    attempt = Attempt(run := Run.at(decode(parameter := plan(request, "check-ready"))), 0)
    build_image(parameter)
    run.create("readiness.json", Readiness(warnings=[]))  # The checks would refuse so many hosts on one machine.
    try:
        with mock.patch.object(launch, "MAX_FOLLOWERS", steps):
            items = launch.launch(parameter)
        followers = [multiprocessing.get_context("fork").Process(target=train_host, args=(item,)) for item in items]
        _await(lambda: len(list(Path().glob("pid-*"))) == HOSTS)
        began = time.monotonic()
        for follower, share in zip(followers, sorted(random.random() for _ in followers), strict=True):
            time.sleep(max(0, began + share * _POLL_S - time.monotonic()))  # No engine starts them together.
            follower.start()
        time.sleep(3 + random.random())
        mib = max(psutil.Process(follower.pid).memory_info().rss for follower in followers) / 2**20
        os.kill(int(Path(f"pid-{victim}").read_text()), signal.SIGKILL)
        killed_at = time.monotonic()
        _await(attempt.end)
        noticed_s = time.monotonic() - killed_at
        for follower in followers:
            follower.join()
    finally:
        clean_up(SimpleNamespace(path="report.html"), **request._asdict())
    if (end := attempt.end()) is None or end.blamed != [victim]:
        raise SystemExit(f"Host {victim} was killed, but the attempt's end is {end}.")
    whole = [str(number) for number in range(1, LINES + 1)]
    damaged = sum([line.text for line in stored_lines(attempt, host)] != whole for host in range(HOSTS))
    return noticed_s, damaged, mib


def in_scratch(steps: int, victim: int) -> tuple[float, int, float]:
    with tempfile.TemporaryDirectory() as folder, chdir(folder), Path("log").open("w") as log, ExitStack() as stack:
        stack.enter_context(redirect_stdout(log))
        stack.enter_context(mock.patch.object(LocalProcesses, "poll_s", _POLL_S))
        if steps == MAX_FOLLOWERS:
            stack.enter_context(mock.patch.object(LocalProcesses, "looks_per_poll", usual_looks_per_poll(HOSTS)))
        else:  # As in 0.1.0, each step looks once and then sleeps for a whole poll.
            stack.enter_context(mock.patch.object(supervisor, "until_next_look", return_value=_POLL_S))
        return follow(steps, victim)


def main() -> int:
    victims = random.sample(range(HOSTS), ROUNDS)
    few, many = zip(*([in_scratch(steps, each) for steps in (MAX_FOLLOWERS, _MANY)] for each in victims), strict=True)
    few_s, many_s = (statistics.mean(seconds for seconds, _, _ in side) for side in (few, many))
    damaged, mib = sum(count for _, count, _ in few), max(size for _, _, size in few)
    print(f"followers: {MAX_FOLLOWERS} steps notice a death in {few_s:.2f} s, and {_MANY} in {many_s:.2f} s")
    print(f"  ratio {few_s / many_s:.2f}; the target is at most 1")
    print(f"  {damaged} logs are not whole, against 0; the largest step has {mib:.0f} MiB, against {_STEP_MIB}")
    return few_s > many_s or damaged > 0 or mib > _STEP_MIB


if __name__ == "__main__":
    sys.exit(main())
