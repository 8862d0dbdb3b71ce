"""How a user's program is judged once it has ended or stalled."""

from dataclasses import replace

import pytest

from components.core.logs import LogLine
from components.measure.parsers import Parser
from components.run.crashes import diagnose_crash
from components.run.decide import decide
from components.run.facts import Wait
from components.run.host_progress import HostProgress
from components.store.attempts import Cause
from components.targets.base import FailureReason
from components.workloads.base import Expectations
from tests.components.run.test_decide import RUNNING, ended, facts

EXPECTED = Expectations(writes_records=False, reports_steps=True, steps=3)
RESET = "ConnectionResetError: [Errno 104] Connection reset by peer"
GLOO = "jax.errors.JaxRuntimeError: UNKNOWN: Gloo all-reduce failed: Connection closed by peer [10.0.0.2]:4242"
BUSY = "RuntimeError: Unable to initialize backend 'tpu': ABORTED: The TPU is already in use by process with pid 7"
ECC = "XlaRuntimeError: INTERNAL: CUDA_ERROR_ECC_UNCORRECTABLE: uncorrectable ECC error encountered"
WAITED = "XlaRuntimeError: DEADLINE_EXCEEDED: NCCL operation timed out after 600 s"
ABORT = "2026-01-01 10:00:00.1: F external/xla/client.h:80] Terminating: the JAX distributed service detected errors"


def steps(*numbers):
    return [f'{{"step": {number}, "step_time_s": 1}}' for number in numbers]


def after(*lines, parser="json", at=49):
    seen, parse = HostProgress(), Parser(parser)
    for line in (LogLine(at, text) for text in lines):
        seen.see(line, parse(line))
    return seen


@pytest.mark.parametrize(
    ("lines", "exit_code", "cause"),
    [
        ([RESET, "no such class"], 1, Cause.ERROR),
        ([RESET, "KeyError: 'lr'"], 1, Cause.ERROR),
        ([GLOO, *steps(1), "no such class"], 1, Cause.ERROR),
        (["coordination service: error, trying again", "no such class"], 2, Cause.ERROR),
        (["WARNING:loader:Connection reset by peer"], 1, Cause.ERROR),
        (["read: Connection reset by peer"], 139, Cause.ERROR),
        (
            ["read: Connection reset by peer", "F0101 10:00:00.1 op.cc:9] Check failed: n > 0", " @ 0x7f"],
            134,
            Cause.ERROR,
        ),
        (["the allocator ran out of memory, and tries a smaller size", "no such class"], 1, Cause.ERROR),
        (["OSError: [Errno 16] Device or resource busy: '/data/.nfs01'"], 1, Cause.ERROR),
        ([*steps(1), BUSY], 1, Cause.ERROR),
        (["W0101 open(/dev/vfio/0): Device or resource busy", "no such class"], 1, Cause.ERROR),
        ([BUSY], 1, Cause.DEVICE_BUSY),
        (
            ["RuntimeError: CUDA error: all CUDA-capable devices are busy or unavailable", "Compile with"],
            1,
            Cause.DEVICE_BUSY,
        ),
        (["ValueError: caught, and survived", *steps(1), GLOO, "wandb: synced"], 1, None),
        ([ABORT, "*** Check failure stack trace: ***", "  @ 0x7f", "Aborted"], 134, None),
        ([RESET], 1, None),
        (["MemoryError", "cleaning up"], 1, Cause.OUT_OF_MEMORY),
        (["XlaRuntimeError: RESOURCE_EXHAUSTED: Ran out of memory", *["  1. Size: 1G"] * 5000], 1, Cause.OUT_OF_MEMORY),
        (["MemoryError", *["a line"] * 100, *steps(1), "no such class"], 1, Cause.ERROR),
        ([*steps(1), ECC, "XlaRuntimeError: INTERNAL: failed to launch"], 1, Cause.HARDWARE_FAULT),
        (["RuntimeError: CUDA error: uncorrectable NVLink error detected"], 1, Cause.HARDWARE_FAULT),
        (["XlaRuntimeError: INTERNAL: CUDA_ERROR_ILLEGAL_ADDRESS"], 1, Cause.ERROR),
        (["F0101 10:00:00.1 rendezvous.cc:77] Termination timeout for `all reduce RendezvousKey` exceeded"], 134, None),
        ([WAITED], 1, None),
        (["KeyError: 'NCCL_TIMEOUT'"], 1, Cause.ERROR),
        (["MemoryError", "Exception ignored in atexit callback", "ValueError: closed file"], 1, Cause.OUT_OF_MEMORY),
    ],
)
def test_only_the_last_words_count(lines, exit_code, cause):
    assert diagnose_crash(after(*lines), exit_code, 50).cause is cause


def test_last_words_may_share_their_line_with_a_bar():
    seen = after("", " 30%|###   | 3/10 [00:03<00:08,  1.20s/it]no such class", parser="tqdm")

    assert diagnose_crash(seen, 1, 50) == (Cause.ERROR, "no such class", False)


def test_a_device_that_stays_busy_is_not_the_programs_failure():
    ending = decide(facts(51, [ended(1)], [after(BUSY)], expectations=EXPECTED, attempt=1))

    assert (ending.outcome, ending.restart) == ("unavailable", False)


@pytest.mark.parametrize(
    ("status", "own", "others", "restart"),
    [
        (ended(137), (1, 2, 3), (1, 2), False),
        (ended(137), (0, 1, 2), (0, 1, 2), False),
        (ended(137), (1, 2), (1, 2, 3), True),
        (ended(137, failure=FailureReason.PREEMPTED), (1, 2, 3), (1, 2, 3), True),
        (ended(None, failure=FailureReason.LOST), (1, 2, 3), (1, 2, 3), True),
    ],
)
def test_only_a_programs_own_failure_after_its_own_last_step_spares_the_restart(status, own, others, restart):
    ending = decide(facts(60, [status, RUNNING], [after(*steps(*own)), after(*steps(*others))], expectations=EXPECTED))

    assert (ending.restart, "Training had finished" in ending.reason) == (restart, not restart)


def test_a_lone_step_number_does_not_end_the_wait_for_the_first_step():
    expected = replace(EXPECTED, stop_at_step=3)

    assert isinstance(decide(facts(150, [RUNNING], [after('{"step": 500}')], expectations=expected)), Wait)


def test_a_bar_is_progress_under_any_parser():
    seen = after(*steps(1), at=20)
    line = LogLine(48, "eval: 30%|###   | 3/10 [00:03<00:08,  1.20s/it]")
    assert decide(facts(50, [RUNNING], [seen], expectations=EXPECTED)).cause is Cause.HUNG

    seen.see(line, Parser("json")(line))

    assert decide(facts(50, [RUNNING], [seen], expectations=EXPECTED)) == Wait()


@pytest.mark.parametrize("parser", ["json", "tqdm", "none"])
@pytest.mark.parametrize(("counts", "is_hung"), [((4, 4, 4), True), ((4, 5, 6), False)])
def test_a_bar_that_is_redrawn_without_advancing_is_no_progress(parser, counts, is_hung):
    seen, parse = HostProgress(), Parser(parser)
    drawings = [(19, 0), (19, 3), (20, 4), (20, 4), (21, 4), *zip((45, 46, 47), counts, strict=True)]
    for at, count in drawings:
        for text in (
            "",
            f"train: 40%|#### | {count}/10 [00:{at}<00:08, 1.20s/it, loss=2.{at}]",
            *steps(1) * (at == 19),
        ):
            seen.see(line := LogLine(at, text), parse(line))
    expected = replace(EXPECTED, reports_steps=parser != "none", steps=None)

    decision = decide(facts(50, [RUNNING], [seen], expectations=expected))

    assert (getattr(decision, "cause", None) is Cause.HUNG) == is_hung


@pytest.mark.parametrize(
    ("hosts", "words", "cause", "blamed"),
    [
        ([ended(1), ended(1)], [WAITED, ECC], Cause.HARDWARE_FAULT, [1]),
        ([ended(1), RUNNING], [WAITED, ""], Cause.LOST, [1]),
        ([ended(1), ended(1)], [WAITED, WAITED], Cause.LOST, []),
        ([ended(None, failure=FailureReason.MAYBE_LOST)] * 2, ["", ""], Cause.LOST, []),
    ],
)
def test_the_gang_restarts_and_no_host_is_blamed_for_waiting(hosts, words, cause, blamed):
    ending = decide(facts(60, hosts, [after(*steps(1), each) for each in words], expectations=EXPECTED))

    assert (ending.cause, list(ending.blamed), ending.restart) == (cause, blamed, True)
