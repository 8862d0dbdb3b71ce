"""Small training programs that go wrong, or print in their own ways: troubled.py NAME."""

import json
import os
import signal
import sys
import time
from pathlib import Path

host, is_first_attempt = int(os.environ["JAX_PROCESS_ID"]), os.environ["MESHMARK_ATTEMPT"] == "0"


def report(steps, seconds=0.02, loss=2.0):
    for step in steps:
        time.sleep(seconds)
        print(json.dumps({"step": step, "step_time_s": seconds, "loss": loss}))


def aborts_at_exit():
    report(range(1, 11))
    print("F0203 10:00:00.0 client.h:80] Shutdown barrier has failed", file=sys.stderr)
    os.abort()


def hangs_at_exit():
    report(range(10))
    time.sleep(600)


def finds_its_device_busy():
    if is_first_attempt and host == 1:
        raise RuntimeError("Unable to initialize backend 'tpu': open(/dev/accel0): Device or resource busy")
    report(range(1, 11))


def fails_after_a_warning():
    report(range(1, 4))
    print("fetching shard 9 again: Connection reset by peer")
    if is_first_attempt and host == 1:
        sys.exit("label 1001 is not a class")
    report(range(4, 11))


def diverges_and_is_killed():
    if is_first_attempt:
        report(range(1, 4))
        report([4], loss=float("inf"))
        os.kill(os.getpid(), signal.SIGKILL)
    report(range(3, 11))


def says_where_it_is_stuck():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(f"host {host} was waiting in block 12"))
    report(range(1, 4))
    time.sleep(600)


def reports_from_host_1():
    if host == 1:
        report(range(1, 11))
        Path("reported").touch()
    while not Path("reported").exists():  # A host that left early would rightly make the run invalid.
        time.sleep(0.02)


def draws_a_bar():
    from tqdm import trange

    for _ in trange(100):
        time.sleep(0.05)


globals()[sys.argv[1]]()
