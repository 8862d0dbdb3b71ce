"""From the pods and Jobs of an admitted gang to the status of each host.

When one pod fails, the Job controller deletes the others, and a deleted pod soon vanishes. So a pod that is being
deleted, or is gone, may be the first cause or a bystander, and only the order of events tells which.
"""

import re
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace

from components.core.clients.kubernetes.objects import Object, condition, dig, seconds
from components.targets.base import FailureReason, HostState, HostStatus
from components.targets.kubernetes.pod_status import PodStatus

_EVICTION = re.compile(r"Pod \S+/(\S+-(\d+)-\w+) has condition DisruptionTarget")
# The Job controller waits this long before it acts on a change to a pod.
_CONTROLLER_DELAY_S = 1.0
UNSUPERVISED = ", as it does when no step has supervised the gang for limits.unsupervised"


@dataclass(frozen=True, kw_only=True)
class JobRecord:
    """What the Jobs remember, with or without their pods."""

    completed: frozenset[int]
    evicted: Mapping[int, str]  # Pod names, by host.
    failed_at: float | None
    failure: str  # The first failure's reason and message.
    out_of_time: bool


def read_record(top: Object, jobs: Mapping[int, Object]) -> JobRecord:
    """`jobs` are keyed by the number of their first host."""
    failures = {first: found for first, job in jobs.items() if (found := _failure(job))}
    every = [*failures.values(), *filter(None, [_failure(top)])]
    first_failure = min(every, key=lambda found: found.get("lastTransitionTime", ""), default={})
    evictions = {first: _EVICTION.search(found.get("message", "")) for first, found in failures.items()}
    return JobRecord(
        completed=frozenset(first + index for first, job in jobs.items() for index in _completed(job)),
        evicted={first + int(match[2]): match[1] for first, match in evictions.items() if match},
        failed_at=seconds(first_failure.get("lastTransitionTime")),
        failure=": ".join(first_failure[key] for key in ("reason", "message") if first_failure.get(key)),
        out_of_time=first_failure.get("reason") == "DeadlineExceeded",
    )


def has_vanished(host: int, record: JobRecord) -> bool:
    """For a host with no pod: whether it will never have one again."""
    return record.failed_at is not None or host in record.completed


def after_vanishing(host: int, last: PodStatus | None, record: JobRecord, stopped_at: float | None) -> PodStatus:
    """`last` is what this process last saw of the pod, and `stopped_at` is when the kubelet signalled it, if known."""
    last = last or PodStatus(HostStatus(state=HostState.PENDING))
    if last.status.state is HostState.ENDED:
        return last
    status = replace(last.status, state=HostState.ENDED, ended_at=last.deleted_at or stopped_at or record.failed_at)
    if status.failure is not None:
        return PodStatus(status)
    if pod := record.evicted.get(host):
        return PodStatus(
            replace(status, failure=FailureReason.PREEMPTED, detail="its pod was evicted", where=f"pod {pod}")
        )
    # A Job counts a pod as complete even if it exited 0 only because it was told to stop.
    if host in record.completed and last.deleted_at is None and stopped_at is None:
        return PodStatus(replace(status, exit_code=0, detail="its pod was deleted after it had finished"))
    return PodStatus(status, status.ended_at, last.unreachable)


def host_statuses(
    pod_statuses: Sequence[PodStatus], record: JobRecord, deleted_by_job: Callable[[], Container[int]] = tuple
) -> list[HostStatus]:
    began = _cleanup_began(pod_statuses, record)
    hosts = [_host_status(pod_status, record, began) for pod_status in pod_statuses]
    stopped = {host: pod_statuses[host].deleted_at or 0 for host, each in enumerate(hosts) if _was_stopped(each)}
    if stopped and not any(_has_failed(each) for host, each in enumerate(hosts) if host not in stopped):
        # Something failed the Job, and nothing else is left to show for it.
        bystanders = deleted_by_job()
        times = {host: at for host, at in stopped.items() if host not in bystanders} or stopped
        earliest = min(times.values())  # These times are whole seconds.
        first = [host for host, at in times.items() if at == earliest]
        failure = FailureReason.LOST if len(first) == 1 else FailureReason.MAYBE_LOST
        for host in first:
            hosts[host] = replace(hosts[host], failure=failure, detail=f"its pod is gone ({record.failure})")
    return hosts


def _host_status(pod_status: PodStatus, record: JobRecord, began: float | None) -> HostStatus:
    status = pod_status.status
    if pod_status.deleted_at is None:
        return status
    if pod_status.unreachable:
        return replace(status, state=HostState.ENDED, failure=FailureReason.LOST)
    if status.failure in (FailureReason.OUT_OF_MEMORY, FailureReason.CANNOT_START):
        return status
    if status.state is not HostState.ENDED:
        return replace(status, detail="its pod is being deleted")
    if record.out_of_time:
        return replace(
            status, failure=FailureReason.LOST, detail=f"the cluster ended it ({record.failure}){UNSUPERVISED}"
        )
    if began is None or pod_status.deleted_at < began:
        return replace(status, failure=FailureReason.LOST, detail="its pod was deleted from outside meshmark")
    return replace(
        status, failure=FailureReason.STOPPED, detail="Kubernetes stopped it because another host had failed"
    )


def _cleanup_began(pod_statuses: Sequence[PodStatus], record: JobRecord) -> float | None:
    """The earliest time at which the Job controller can have deleted a pod."""
    if record.failed_at is not None:
        return record.failed_at
    # It deletes pods before it writes down why.
    ends = [each.status.ended_at for each in pod_statuses if each.status.exit_code and each.status.ended_at]
    return min(ends) + _CONTROLLER_DELAY_S if ends else None


def _was_stopped(status: HostStatus) -> bool:
    return status.failure is FailureReason.STOPPED


def _has_failed(status: HostStatus) -> bool:
    return status.state is HostState.ENDED and bool(status.exit_code or status.failure)


def _failure(item: Object) -> Object | None:
    return condition(item, "FailureTarget") or condition(item, "Failed")


def _completed(job: Object) -> list[int]:
    """From text such as 0,2-4."""
    spans = [span.split("-") for span in (dig(job, "status", "completedIndexes") or "").split(",") if span]
    return [index for span in spans for index in range(int(span[0]), int(span[-1]) + 1)]
