"""Of the hosts that have failed, which one failed first and why. When one host dies, its peers crash in turn."""

import re
import signal
from dataclasses import dataclass

from components.core.text import name_hosts, printable
from components.run.crashes import diagnose_crash
from components.run.facts import Ending, Facts, Wait
from components.run.host_progress import HostProgress
from components.store.attempts import OF_A_NODE, Cause
from components.targets.base import FailureReason, HostState, HostStatus
from meshmark.results.outcome import Outcome
from trainer.records import EXIT_PREEMPTED

_QUOTED_LINES = 10
_CRASHED_THREAD = re.compile(r"Current thread 0x.*most recent call first")
_IN_WORDS: dict[Cause | None, str] = {
    Cause.OUT_OF_MEMORY: "ran out of memory",
    Cause.DEVICE_BUSY: "found its device busy",
    Cause.HARDWARE_FAULT: "had a hardware fault",
}


@dataclass(frozen=True)
class _Failure:
    host: int
    cause: Cause | None  # None: it only lost a peer.
    at: float
    what: str
    may_follow_a_peer: bool = False


def root_cause(facts: Facts) -> Ending | Wait | None:
    """None while no host has failed. Wait while the first cause may be still to show."""
    hosts = facts.status.hosts
    found = (_failure(host, status, facts.progress.get(host), facts) for host, status in enumerate(hosts))
    failures = [failure for failure in found if failure is not None]
    if not failures:
        return None
    # A host with a preemption notice is left to save. But once a peer has failed, it is the likely cause.
    failures += [
        _Failure(host, Cause.PREEMPTED, failures[0].at, f"was preempted{_detail(status)}")
        for host, status in enumerate(hosts)
        if status.failure is FailureReason.PREEMPTED and status.state is not HostState.ENDED
    ]
    running = [host for host, status in enumerate(hosts) if status.state is not HostState.ENDED]
    settled = not running or facts.now - min(failure.at for failure in failures) > facts.settle_s
    causes = [failure for failure in failures if failure.cause is not None]
    if not causes:
        return (
            _unexplained(failures, facts)
            if settled
            else Wait("A host lost a peer; finding out which", host_failed=True)
        )
    first = min(causes, key=lambda failure: _precedence(failure, facts))
    assert first.cause is not None
    if first.cause is Cause.PREEMPTED and not settled:
        return Wait("Preempted; waiting for the hosts to save and exit", host_failed=True)
    if first.may_follow_a_peer and not settled:
        return Wait(f"Host {first.host} failed in JAX's runtime; finding out whether a peer was lost", host_failed=True)
    if hosts[first.host].failure is FailureReason.MAYBE_LOST:
        tied = [host for host, status in enumerate(hosts) if status.failure is FailureReason.MAYBE_LOST]
        reason = f"One of {name_hosts(tied)} was lost. They went in the same second, so nothing tells which."
        return Ending(Cause.LOST, Outcome.FAILED, reason, restart=True)
    retried = first.cause in (Cause.PREEMPTED, Cause.LOST, *OF_A_NODE)
    outcome = Outcome.UNAVAILABLE if first.cause in (Cause.PREEMPTED, *OF_A_NODE) else Outcome.FAILED
    where = f" ({hosts[first.host].where})" if hosts[first.host].where else ""
    evidence = "" if retried else last_lines(facts.progress.get(first.host))
    return Ending(first.cause, outcome, f"Host {first.host}{where} {first.what}.", [first.host], retried, evidence)


def last_lines(seen: HostProgress | None) -> str:
    """Or the first of the stack that Python's fault handler prints, which begins where the crash was."""
    tail = [line.text for line in seen.tail] if seen else []
    start = next((at for at, text in enumerate(tail) if _CRASHED_THREAD.match(text)), -_QUOTED_LINES)
    return "\n".join(f"  {printable(text)[:300]}" for text in tail[start:][:_QUOTED_LINES])


def _precedence(failure: _Failure, facts: Facts) -> tuple[bool, float]:
    seen = facts.progress.get(failure.host)
    only_followed = seen is not None and seen.preempted is not None and not seen.preempted.signalled
    # A target learns late that a machine is gone, so what it vouches for may have come before what the peers said.
    confirmed = facts.status.hosts[failure.host].failure not in (None, FailureReason.STOPPED)
    return only_followed and not confirmed, failure.at - (facts.settle_s if confirmed else 0)


def _failure(host: int, status: HostStatus, seen: HostProgress | None, facts: Facts) -> _Failure | None:
    seen = seen or HostProgress()
    ended = status.state is HostState.ENDED
    at = seen.error.t if seen.error and seen.error.t else status.ended_at or seen.heard_at or facts.status.since
    detail = _detail(status)
    if status.failure is FailureReason.CANNOT_START:
        return _Failure(host, Cause.CANNOT_START, 0.0, f"cannot start{detail}")
    if status.failure is FailureReason.OUT_OF_MEMORY:
        return _Failure(host, Cause.OUT_OF_MEMORY, at, f"ran out of memory{detail}")
    if seen.finished and ended and not status.exit_code:
        return None  # Whatever became of its machine afterwards.
    if status.failure is FailureReason.STOPPED:
        return _crash(host, status, seen, at) if seen.error else None
    if status.failure in (FailureReason.LOST, FailureReason.MAYBE_LOST):
        return _Failure(host, Cause.LOST, at, f"was lost{detail}")
    if ended and (status.failure is FailureReason.PREEMPTED or seen.preempted or _was_terminated(status, facts)):
        return _Failure(host, Cause.PREEMPTED, at, f"was preempted{detail or ' (SIGTERM)'}")
    if seen.error is None and (not ended or status.exit_code == 0):
        return None
    if seen.error is None and status.exit_code in (None, 128 + signal.SIGKILL):
        return _Failure(host, Cause.LOST, at, f"was killed{detail or ' (SIGKILL)'}")
    return _crash(host, status, seen, at)


def _detail(status: HostStatus) -> str:
    return f": {status.detail.rstrip('.')}" if status.detail else ""


def _was_terminated(status: HostStatus, facts: Facts) -> bool:
    return status.exit_code == 128 + signal.SIGTERM or (
        status.exit_code == EXIT_PREEMPTED and facts.expectations.writes_records
    )


def _crash(host: int, status: HostStatus, seen: HostProgress, at: float) -> _Failure:
    words = diagnose_crash(seen, status.exit_code, at)
    said = f": {printable(words.text.splitlines()[0])[:300].rstrip('.')}" if words.text else ""
    what = _IN_WORDS.get(words.cause) or how_it_ended(status.exit_code)
    return _Failure(host, words.cause, at, what + said, words.may_follow_a_peer)


def how_it_ended(exit_code: int | None) -> str:
    if not exit_code:
        return "failed"
    signals = {128 + member.value: f" ({member.name})" for member in signal.Signals}
    return f"exited with code {exit_code}{signals.get(exit_code, '')}"


def _unexplained(failures: list[_Failure], facts: Facts) -> Ending:
    first = min(failures, key=lambda failure: failure.at)
    suspects = sorted(set(range(len(facts.status.hosts))) - {failure.host for failure in failures})
    reason = f"Host {first.host} lost touch with its peers, and no host shows why."
    if suspects:
        reason += f" The suspects are those that did not complain: {name_hosts(suspects)}."
    evidence = last_lines(facts.progress.get(first.host))
    return Ending(Cause.LOST, Outcome.FAILED, reason, suspects, True, evidence)
