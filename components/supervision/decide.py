"""The one pure function that says whether to wait, restart, give up or finish."""

from dataclasses import replace

from components.outcome import Outcome
from components.supervision.attempts import Cause
from components.supervision.blame import first_cause
from components.supervision.facts import Ending, Facts, Wait
from components.supervision.views import HostView
from components.supervision.watchdog import limit, watch
from components.targets.base import GangState, HostState
from components.text import name_hosts


def decide(facts: Facts) -> Ending | Wait:
    # What hosts said before the gang was last admitted, they said in an earlier life.
    since = facts.status.since
    views = {host: view if view.heard_at >= since else _unheard(view) for host, view in facts.views.items()}
    facts = replace(facts, views=views)
    decision = _assess(facts)
    out_of_time = facts.first_admitted_at is not None and facts.now - facts.first_admitted_at > facts.limits.total
    if out_of_time and (isinstance(decision, Wait) or decision.restart):
        return _past_total(facts)
    if isinstance(decision, Ending) and decision.restart and facts.attempt >= facts.limits.restarts:
        spent = f" All {facts.limits.restarts} of limits.restarts are spent." if facts.limits.restarts else ""
        return replace(decision, restart=False, reason=decision.reason + spent)
    return decision


def _unheard(view: HostView) -> HostView:
    return HostView(unreadable_since=view.unreadable_since, read_until=view.read_until)


def _assess(facts: Facts) -> Ending | Wait:
    if facts.status.state is GangState.ABSENT:
        return Ending(Cause.LOST, Outcome.FAILED, "The gang was deleted from outside meshmark.", restart=True)
    if facts.status.state is GangState.QUEUED:
        return _queued(facts)
    if failure := first_cause(facts):
        return failure
    if all(host.state is HostState.ENDED for host in facts.status.hosts):
        return Ending(Cause.FINISHED, Outcome.PASSED, "Every host exited 0.")
    if _has_gone_far_enough(facts):
        return Ending(Cause.FINISHED, Outcome.PASSED, f"The hosts reached step {facts.expectations.stop_at_step}.")
    return watch(facts)


def _has_gone_far_enough(facts: Facts) -> bool:
    goal = facts.expectations.stop_at_step
    views = [view for host, view in facts.views.items() if host == 0 or not facts.expectations.only_host_0]
    return goal is not None and bool(views) and all(view.step and view.step.step >= goal for view in views)


def _queued(facts: Facts) -> Ending | Wait:
    why = f": {facts.status.detail.rstrip('.')}" if facts.status.detail else ""
    if facts.now - max(facts.status.since, facts.started_at) <= facts.limits.queue:
        return Wait(f"Queued{why}")
    return Ending(Cause.QUEUE_LIMIT, Outcome.UNAVAILABLE, f"Not admitted within {limit(facts, 'queue')}{why}.")


def _past_total(facts: Facts) -> Ending:
    running = [host for host, each in enumerate(facts.status.hosts) if each.state is HostState.RUNNING]
    if not running:
        reason = f"The run reached {limit(facts, 'total')} while it had no running hosts."
        return Ending(Cause.TOTAL_LIMIT, Outcome.UNAVAILABLE, reason)
    last_step = max((view.step.step for view in facts.views.values() if view.step), default=0)
    after = f" after step {last_step}" if last_step else ""
    reason = f"The run reached {limit(facts, 'total')}{after}, with {name_hosts(running)} still running."
    return Ending(Cause.TOTAL_LIMIT, Outcome.FAILED, reason, running)
