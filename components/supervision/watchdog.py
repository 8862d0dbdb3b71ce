"""The time limits of an admitted gang in which no host has failed."""

from dataclasses import replace

from components.outcome import Outcome
from components.spec.base import format_duration
from components.supervision.attempts import Cause
from components.supervision.facts import Ending, Facts, Wait
from components.supervision.views import HostView
from components.targets.base import HostState
from components.text import name_hosts
from trainer.records import Phase

_LATE_S = 60.0


def watch(facts: Facts) -> Ending | Wait:
    # What the logs lack counts only up to the time to which all of them have been read.
    known = replace(facts, now=min([facts.now, *(view.read_until for view in facts.views.values())]))
    decision = _silent(known) or _not_started(facts) or _not_joined(known) or _not_stepped(known) or _stalled(known)
    late = [host for host, view in facts.views.items() if facts.now - view.read_until > _LATE_S]
    if late and isinstance(decision, Wait):
        return Wait(f"The log of {name_hosts(late)} grows faster than it can be read, so a stall would show late")
    unread = {host: view.unreadable_since for host, view in _running(facts).items() if view.unreadable_since}
    if isinstance(decision, Wait) or decision.outcome is Outcome.UNAVAILABLE or not unread:
        return decision
    # Silence cannot be told from a log that cannot be read, so the hosts get the benefit of the doubt for a while.
    if facts.now - min(unread.values()) <= 2 * facts.limits.stall:
        return Wait(f"Cannot read the log of {name_hosts(unread)}")
    reason = f"The log of {name_hosts(unread)} could not be read for twice {limit(facts, 'stall')}."
    return Ending(Cause.LOST, Outcome.UNAVAILABLE, reason, sorted(unread), restart=True)


def limit(facts: Facts, name: str) -> str:
    return f"limits.{name} ({format_duration(getattr(facts.limits, name))})"


def _running(facts: Facts) -> dict[int, HostView]:
    """The running hosts whose logs were read."""
    return {host: view for host, view in facts.views.items() if facts.status.hosts[host].state is HostState.RUNNING}


def _without_heartbeat(facts: Facts, seconds: float) -> list[int]:
    if not facts.expectations.speaks_records:
        return []
    return [
        host
        for host, view in _running(facts).items()
        if (view.beat or view.progress_at) and facts.now - view.heard_at > seconds
    ]


def _silent(facts: Facts) -> Ending | None:
    """A host whose heartbeats stop is hung in any phase, however long that phase may take."""
    if not _without_heartbeat(facts, facts.limits.stall):
        return None
    hosts = _without_heartbeat(facts, facts.limits.stall / 2)
    reason = f"No heartbeat within {limit(facts, 'stall')} from {_with_activity(hosts, facts)}."
    return Ending(Cause.HUNG, Outcome.FAILED, reason, hosts, restart=True)


def _not_started(facts: Facts) -> Ending | Wait | None:
    late = [
        host for host, each in enumerate(facts.status.hosts) if each.state in (HostState.PENDING, HostState.STARTING)
    ]
    if not late:
        return None
    detail = facts.status.hosts[late[0]].detail or facts.status.detail
    why = f": {detail.rstrip('.')}" if detail else ""
    if facts.now - facts.status.since <= facts.limits.start:
        return Wait(f"Waiting for {name_hosts(late)} to start{why}")
    reason = f"{name_hosts(late).capitalize()} did not start within {limit(facts, 'start')}{why}."
    return Ending(Cause.START_LIMIT, Outcome.UNAVAILABLE, reason, late)


def _not_joined(facts: Facts) -> Ending | Wait | None:
    if not facts.expectations.speaks_records or any(view.joined_at for view in facts.views.values()):
        return None
    if facts.now - facts.status.since <= facts.limits.start:
        return Wait("Hosts are starting and joining")
    hosts, who = suspects(facts)
    return Ending(
        Cause.START_LIMIT, Outcome.FAILED, f"The hosts did not join within {limit(facts, 'start')}. {who}", hosts
    )


def _not_stepped(facts: Facts) -> Ending | Wait | None:
    views = facts.views.values()
    if not facts.expectations.reports_steps or any(view.stepped_at >= facts.status.since for view in views):
        return None
    joined = [view.joined_at for view in views if view.joined_at >= facts.status.since]
    if facts.now - min(joined, default=_all_started_at(facts)) <= facts.limits.first_step:
        return Wait("Compiling" if _is_compiling(facts) else "Waiting for the first step")
    hosts, who = suspects(facts)
    # Starting again cures one stuck host. It does not shorten a compilation.
    one_is_stuck = len(hosts) < len(_running(facts)) and not _is_compiling(facts)
    reason = f"No step finished within {limit(facts, 'first_step')}. {who}"
    return Ending(Cause.FIRST_STEP_LIMIT, Outcome.FAILED, reason, hosts, restart=one_is_stuck)


def _stalled(facts: Facts) -> Ending | Wait:
    expected = facts.expectations
    # A program with no parser shows progress only by writing something.
    parsed = expected.speaks_records or expected.reports_steps
    progress_at = max((view.progress_at if parsed else view.heard_at for view in facts.views.values()), default=0.0)
    patient = _is_compiling(facts) or not progress_at
    name = "first_step" if patient and facts.limits.first_step > facts.limits.stall else "stall"
    if facts.now - max(progress_at, _all_started_at(facts)) <= getattr(facts.limits, name):
        return Wait()
    hosts, who = suspects(facts)
    reason = f"No {'progress' if parsed else 'whole line of output'} within {limit(facts, name)}. {who}"
    return Ending(Cause.HUNG, Outcome.FAILED, reason, hosts, restart=True)


def _all_started_at(facts: Facts) -> float:
    return max([facts.status.since, *(host.started_at or 0.0 for host in facts.status.hosts)])


def _is_compiling(facts: Facts) -> bool:
    return any(view.beat and view.beat.phase in (Phase.COMPILE, Phase.RESTORE) for view in _running(facts).values())


def suspects(facts: Facts) -> tuple[list[int], str]:
    """The hosts that hold up the others, and a sentence that names them."""
    if silent := _without_heartbeat(facts, facts.limits.stall / 2):
        return silent, f"The heartbeats stopped from {_with_activity(silent, facts)}."
    unfinished = [host for host, each in enumerate(facts.status.hosts) if each.state is not HostState.ENDED]
    views = _running(facts)
    if views and not facts.expectations.only_host_0:
        rear = min(view.position for view in views.values())
        behind = sorted(host for host, view in views.items() if view.position == rear)
        if len(behind) < len(views):
            return behind, f"The others are waiting for {_with_activity(behind, facts)}."
    who = "The only one running is" if len(unfinished) == 1 else "The logs do not single one out, so the suspects are"
    sentence = f"{who} {_with_activity(unfinished, facts)}."
    if left := [host for host, each in enumerate(facts.status.hosts) if each.state is HostState.ENDED]:
        sentence += f" The wait may be for {_with_activity(left, facts)}, which exited 0."
    return unfinished, sentence


def _with_activity(hosts: list[int], facts: Facts) -> str:
    view = next((facts.views[host] for host in hosts if host in facts.views), None)
    return name_hosts(hosts) + (f", last seen {view.activity}" if view and (view.beat or view.step) else "")
