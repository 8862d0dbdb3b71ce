from dataclasses import replace

import pytest

from components.core.logs import LogLine
from components.run.decide import decide
from components.run.facts import Facts, Wait
from components.run.host_progress import HostProgress
from components.spec.model import Limits
from components.store.attempts import Cause
from components.targets.base import FailureReason, GangState, GangStatus, HostState, HostStatus
from components.workloads.base import Expectations
from meshmark.results.outcome import Outcome
from trainer.records import EXIT_PREEMPTED, Failed, Heartbeat, Joined, Preempted, Started, Step

LIMITS = Limits(queue=500, start=100, first_step=200, stall=10, total=10_000, restarts=1)
TRAINER = Expectations(writes_records=True, reports_steps=True)
OPAQUE = Expectations(writes_records=False, reports_steps=False)
RUNNING = HostStatus(state=HostState.RUNNING, started_at=1)
PEER_GONE = "INTERNAL: Gloo all-reduce failed: Connection closed by peer [127.0.0.1]:4242"


def seen(*events):
    """Each event is a time and a record or a plain line."""
    result = HostProgress()
    for time, event in events:
        result.see(*((LogLine(time, event), None) if isinstance(event, str) else (LogLine(time, ""), event)))
    return result


def training(*events, heard=50, phase="step"):
    beats = [(time, Heartbeat(step=4, phase=phase)) for time in (21, heard)]
    return seen((2, Joined()), (20, Step(step=3, seconds=1)), *beats, *events)


def ended(code, at=50, **more):
    return HostStatus(state=HostState.ENDED, exit_code=code, ended_at=at, **more)


def facts(now, hosts, progress, **more):
    status = GangStatus(state=GangState.ADMITTED, since=1, hosts=hosts)
    fields = {"attempt": 0, "started_at": 0, "first_admitted_at": 1, "expectations": TRAINER, "status": status} | more
    return Facts(now=now, progress=dict(enumerate(progress)), limits=LIMITS, settle_s=3, **fields)


def test_a_killed_host_is_the_cause_although_its_peer_was_seen_to_crash_first():
    crashed = training((49, Failed(t=49, message=PEER_GONE)))

    assert isinstance(decide(facts(50, [ended(1, 49), RUNNING], [crashed, training()])), Wait)
    ending = decide(facts(51, [ended(1, 49), ended(137, 50)], [crashed, training()]))

    assert (ending.cause, ending.blamed, ending.restart) == (Cause.LOST, [1], True)


def test_peers_that_complain_of_a_loss_that_never_shows_name_the_quiet_host():
    crashed = training((49, Failed(t=49, message=PEER_GONE)))

    ending = decide(facts(53, [ended(1, 49), RUNNING, ended(1, 49)], [crashed, training(), crashed]))

    assert (ending.cause, ending.blamed, ending.restart) == (Cause.LOST, [1], True)


def test_a_programs_own_error_is_not_retried_and_quotes_its_last_lines():
    lines = ["Traceback (most recent call last):", "KeyError: 'lr'", "Shutdown barrier has failed"]
    progress = [seen((49, PEER_GONE)), seen(*((48, line) for line in lines))]

    ending = decide(facts(51, [ended(134, 49), ended(134, 50)], progress, expectations=OPAQUE))

    assert (ending.cause, ending.outcome, ending.restart) == (Cause.ERROR, Outcome.FAILED, False)
    assert ending.reason == "Host 1 exited with code 134 (SIGABRT): KeyError: 'lr'."
    assert "Traceback" in ending.evidence


def test_a_segmentation_fault_is_quoted_from_where_it_happened():
    stack = [f'  File "train.py", line {number} in f' for number in range(30)]
    lines = ["Fatal Python error: Segmentation fault", "Current thread 0x00007f (most recent call first):", *stack]

    ending = decide(facts(51, [ended(139, 50)], [seen(*((48, line) for line in lines))], expectations=OPAQUE))

    assert [line.strip() for line in ending.evidence.splitlines()] == [line.strip() for line in lines[1:11]]


@pytest.mark.parametrize(
    ("status", "events"),
    [
        (ended(137, failure=FailureReason.OUT_OF_MEMORY), []),
        (ended(1), [(50, Failed(t=50, message="JaxRuntimeError: RESOURCE_EXHAUSTED: Out of memory allocating 9 GB"))]),
    ],
)
def test_running_out_of_memory_is_not_retried(status, events):
    ending = decide(facts(51, [RUNNING, status], [training(), training(*events)]))

    assert (ending.cause, ending.blamed, ending.restart) == (Cause.OUT_OF_MEMORY, [1], False)


def test_an_error_in_the_runtime_waits_for_news_of_a_peer_which_then_takes_the_blame():
    progress = [training((49, Failed(t=49, message="JaxRuntimeError: NCCL: unhandled system error"))), training()]
    noticed = replace(RUNNING, failure=FailureReason.PREEMPTED)

    assert decide(facts(50, [ended(1, 49), RUNNING], progress)).host_failed
    assert decide(facts(53, [ended(1, 49), RUNNING], progress)).cause is Cause.ERROR
    ending = decide(facts(53, [ended(1, 49), noticed], progress))
    assert (ending.cause, ending.blamed, ending.restart) == (Cause.PREEMPTED, [1], True)


def test_harmless_lines_do_not_decide_the_cause():
    warned = seen((2, "Allocator ran out of memory, but this is not a failure"), (49, PEER_GONE))
    chatty = seen((48, "coordination_service_agent.cc: Coordination agent has successfully connected."))

    ending = decide(facts(51, [ended(134, 49), ended(139, 50)], [warned, chatty], expectations=OPAQUE))

    assert (ending.cause, ending.blamed) == (Cause.ERROR, [1])


def test_a_log_that_cannot_be_read_is_not_silence_but_is_not_waited_for_without_end():
    unread = training()
    unread.unreadable_since = 51

    assert decide(facts(70, [RUNNING], [unread])) == Wait("Cannot read the log of host 0")
    assert decide(facts(72, [RUNNING], [unread])).outcome is Outcome.UNAVAILABLE


def test_a_program_that_would_go_on_is_finished_once_every_host_has_reached_the_step():
    expected = Expectations(writes_records=False, reports_steps=True, stop_at_step=5)
    there, behind = (seen((50, Step(step=step, seconds=1))) for step in (5, 4))

    assert isinstance(decide(facts(51, [RUNNING] * 2, [there, behind], expectations=expected)), Wait)
    assert decide(facts(51, [RUNNING] * 2, [there, there], expectations=expected)).cause is Cause.FINISHED


def test_a_preemption_waits_for_the_checkpoint_then_names_the_host_that_was_signalled():
    progress = [training((49, Preempted(step=4, signalled=host == 1))) for host in range(2)]

    assert isinstance(decide(facts(50, [ended(EXIT_PREEMPTED, 49), RUNNING], progress)), Wait)
    ending = decide(facts(51, [ended(EXIT_PREEMPTED, 49), ended(EXIT_PREEMPTED, 50)], progress, attempt=1))

    assert (ending.blamed, ending.restart, ending.outcome) == ([1], False, Outcome.UNAVAILABLE)
    assert "limits.restarts" in ending.reason


@pytest.mark.parametrize(
    ("status", "events"),
    [(ended(0, failure=FailureReason.PREEMPTED), []), (ended(0), [(49, Preempted(step=4, signalled=True))])],
)
def test_a_wrapper_that_exits_0_after_sigterm_is_never_a_pass(status, events):
    assert decide(facts(51, [status], [training(*events)])).cause is Cause.PREEMPTED


def test_peers_that_the_target_stopped_are_not_taken_for_preempted():
    stopped = ended(EXIT_PREEMPTED, 49, failure=FailureReason.STOPPED)
    progress = [training((49, Preempted(step=4, signalled=True))), training()]

    assert decide(facts(51, [stopped, ended(2, 50)], progress)).cause is Cause.ERROR


def test_one_host_that_cannot_pull_its_image_fails_the_run_at_once():
    stuck = HostStatus(
        state=HostState.STARTING, failure=FailureReason.CANNOT_START, detail="no image x:1", where="pod p-3"
    )

    ending = decide(facts(2, [RUNNING, RUNNING, RUNNING, stuck], []))

    assert (ending.reason, ending.restart) == ("Host 3 (pod p-3) cannot start: no image x:1.", False)


def test_a_long_compilation_is_not_a_stall_but_has_a_limit():
    def compiling(now):
        return facts(now, [RUNNING] * 2, [training(heard=now, phase="compile")] * 2)

    assert isinstance(decide(compiling(200)), Wait)
    assert "limits.first_step" in decide(compiling(230)).reason


def test_a_host_that_falls_silent_is_hung_even_while_compiling():
    progress = [training(heard=60, phase="compile"), training(heard=49, phase="compile")]

    ending = decide(facts(60, [RUNNING] * 2, progress))

    assert (ending.cause, ending.blamed) == (Cause.HUNG, [1])


@pytest.mark.parametrize("hung", range(5))
def test_the_host_that_is_least_far_along_is_the_hung_one(hung):
    progress = [training(phase="input" if host == hung else "step") for host in range(5)]

    ending = decide(facts(50, [RUNNING] * 5, progress))

    assert (ending.cause, ending.blamed) == (Cause.HUNG, [hung])
    assert f"host {hung}, last seen in phase input of step 4" in ending.reason


def test_a_host_that_left_early_is_named_beside_the_one_that_waits():
    ending = decide(facts(50, [RUNNING, ended(0, 20)], [training(), seen((20, Step(step=3, seconds=1)))]))

    assert "host 1, last seen after step 3, which exited 0" in ending.reason


def test_where_the_logs_cannot_tell_every_host_is_a_suspect():
    ending = decide(facts(50, [RUNNING] * 3, [training()] * 3))

    assert "the suspects are hosts 0, 1 and 2" in ending.reason


def test_a_host_that_never_joins_is_named_at_the_start_limit():
    def waiting(now):
        joining = seen((2, Started(process_started_at=1)), (now, Heartbeat(step=0, phase="joining")))
        return facts(now, [RUNNING] * 3, [HostProgress(), joining, joining])

    assert isinstance(decide(waiting(100)), Wait)
    assert (decide(waiting(102)).cause, decide(waiting(102)).blamed) == (Cause.START_LIMIT, [0])


def test_a_host_without_a_machine_ends_unavailable_in_the_schedulers_words():
    pending = HostStatus(state=HostState.PENDING, detail="Insufficient nvidia.com/gpu")

    ending = decide(facts(102, [RUNNING, pending], []))

    assert ending.outcome is Outcome.UNAVAILABLE
    assert ending.reason == "Host 1 did not start within limits.start (1m40s): Insufficient nvidia.com/gpu."


def test_time_in_a_queue_counts_only_against_the_queue_limit():
    queued = GangStatus(state=GangState.QUEUED, since=100, detail="waiting for quota")
    assert decide(facts(599, [], [training()], status=queued)) == Wait("Queued: waiting for quota")
    assert decide(facts(601, [], [training()], status=queued)).cause is Cause.QUEUE_LIMIT

    readmitted = replace(queued, state=GangState.ADMITTED, since=590, hosts=[RUNNING])
    assert isinstance(decide(facts(601, [], [training()], status=readmitted)), Wait)


def test_the_total_limit_ends_a_healthy_gang_and_allows_no_restart():
    healthy = training((10_001, Step(step=900, seconds=1)))

    for hosts in ([RUNNING, RUNNING], [RUNNING, ended(137)]):
        ending = decide(facts(10_002, hosts, [healthy] * 2))
        assert (ending.cause, ending.restart) == (Cause.TOTAL_LIMIT, False)
        assert "after step 900" in ending.reason


def test_any_output_is_progress_for_a_program_with_no_parser():
    assert isinstance(decide(facts(199, [RUNNING], [HostProgress()], expectations=OPAQUE)), Wait)
    assert isinstance(decide(facts(300, [RUNNING], [seen((295, "working"))], expectations=OPAQUE)), Wait)
    assert decide(facts(306, [RUNNING], [seen((295, "working"))], expectations=OPAQUE)).cause is Cause.HUNG
