"""What one pod says about its host."""

import re
from dataclasses import dataclass, replace

from components.core.clients.kubernetes.objects import Object, condition, dig, seconds
from components.spec.kubernetes import CONTAINER
from components.targets.base import FailureReason, HostState, HostStatus
from components.targets.kubernetes.entrypoint import ERROR_PREFIX
from components.targets.kubernetes.gpudirect import PLUGIN_WAIT

_HOPELESS = ("InvalidImageName", "ErrImageNeverPull")
_RETRIED = ("ErrImagePull", "ImagePullBackOff", "CreateContainerConfigError", "CreateContainerError")
# When many hosts start at once, a registry may turn some away, and a kubelet may time out on a Secret or on its disk.
# Before Kubernetes 1.32, a back-off gives no cause.
_MAY_PASS = re.compile(
    r"\b(429|50[0234]) [A-Z]|toomanyrequests|QPS exceeded|reset by peer|\bEOF\b|^Back-off pulling image \S+$"
    r"|timeout|timed out|deadline exceeded|failed to reserve container name"
)
_PULL_FIX = ". The nodes' account needs roles/artifactregistry.reader on that repository"
_NO_PLUGIN = "NCCL's plugin is not installed on its node yet; see `kubectl get daemonsets -n kube-system`"
_TIMEOUT_S = 120.0
_SIDECAR_RESTARTS = 3
_NODE_TAKEN = ("Terminated", "Shutdown", "NodeShutdown", "Preempting")


@dataclass(frozen=True)
class PodStatus:
    status: HostStatus
    # When someone asked to delete the pod, if its program had not ended by then. Who did is for the gang to say.
    deleted_at: float | None = None
    unreachable: bool = False  # Its node has stopped reporting, so the rest is out of date.
    failing_since: float | None = None  # Since when the kubelet has been failing to start it.


def deletion_requested(pod: Object) -> float | None:
    due = seconds(pod["metadata"].get("deletionTimestamp"))
    return due and due - pod["metadata"].get("deletionGracePeriodSeconds", 0)


def program_state(pod: Object) -> Object:
    """The state of the program's container. It has one of the keys waiting, running and terminated, or none."""
    statuses = dig(pod, "status", "containerStatuses") or ()
    return next((each.get("state") or {} for each in statuses if each["name"] == CONTAINER), {})


def read_pod_status(pod: Object, now: float, last: PodStatus | None) -> PodStatus:
    """`last` is what this process last saw of the pod."""
    # A large image may have been on its way for many minutes when its first error comes.
    failing_since = (last.failing_since if last else None) or now
    status = replace(_progress(pod, patient=now - failing_since <= _TIMEOUT_S), node=pod["spec"].get("nodeName") or "")
    # Only the control plane marks a pod as not ready while its containers are.
    unreachable = bool(
        status.state is HostState.RUNNING
        and condition(pod, "Ready", "False")
        and condition(pod, "ContainersReady")
        and not pod["spec"].get("readinessGates")
    )
    if disruption := _disruption(pod, status):
        state = HostState.ENDED if unreachable else status.state
        return PodStatus(replace(status, state=state, failure=disruption[0], detail=disruption[1]))
    if unreachable:
        status = replace(status, detail=f"node {pod['spec'].get('nodeName')} has stopped reporting")
    deleted_at = deletion_requested(pod)
    if deleted_at is not None and status.ended_at is not None and status.ended_at < deleted_at:
        deleted_at = None
    failing = status.state is HostState.STARTING and status.detail
    return PodStatus(status, deleted_at, unreachable, failing_since if failing else None)


def _progress(pod: Object, *, patient: bool) -> HostStatus:
    state, node = program_state(pod), pod["spec"].get("nodeName")
    where = f"pod {pod['metadata']['name']}" + (f" on {node}" if node else "")
    if ended := state.get("terminated"):
        return _ended(ended, where)
    if dig(pod, "status", "phase") in ("Failed", "Succeeded"):
        # The kubelet turned it away, or its node went before the program could report an end.
        detail = dig(pod, "status", "message") or dig(pod, "status", "reason") or "it ended with no exit code"
        return HostStatus(state=HostState.ENDED, failure=FailureReason.LOST, detail=detail, where=where)
    if (running := state.get("running")) is not None:
        return HostStatus(state=HostState.RUNNING, where=where, started_at=seconds(running.get("startedAt")))
    if not node:
        unscheduled = condition(pod, "PodScheduled", "False") or {}
        detail = unscheduled.get("message", "").partition(" preemption:")[0] or "waiting for the scheduler"
        return HostStatus(state=HostState.PENDING, detail=detail, where=where)
    return _starting(pod, where, patient=patient)


def _ended(ended: Object, where: str) -> HostStatus:
    reason, message = ended.get("reason"), ended.get("message", "").strip()
    failure, detail = None, ""
    if reason == "OOMKilled" and ended["exitCode"]:
        failure, detail = FailureReason.OUT_OF_MEMORY, "the kernel killed it (OOMKilled); see target.memory"
    elif reason in ("StartError", "ContainerCannotRun") or message.startswith(ERROR_PREFIX):
        failure, detail = FailureReason.CANNOT_START, message.removeprefix(ERROR_PREFIX)
    elif reason == "ContainerStatusUnknown":
        failure, detail = FailureReason.LOST, message
    return HostStatus(
        state=HostState.ENDED,
        exit_code=ended["exitCode"],
        failure=failure,
        detail=detail,
        where=where,
        started_at=seconds(ended.get("startedAt")) or None,
        ended_at=seconds(ended.get("finishedAt")),
    )


def _starting(pod: Object, where: str, *, patient: bool) -> HostStatus:
    own_secret = f'secret "{pod["spec"].get("subdomain")}" not found'  # It is created a moment after the pods.
    statuses = [
        each for key in ("initContainerStatuses", "containerStatuses") for each in dig(pod, "status", key) or ()
    ]
    detail = ""
    for each in statuses:
        waiting = dig(each, "state", "waiting") or {}
        reason, message = waiting.get("reason", ""), waiting.get("message", "")
        if reason in _RETRIED:
            hopeless = not (patient and (message == own_secret or _MAY_PASS.search(message)))
        else:
            hopeless = reason in _HOPELESS or each.get("restartCount", 0) >= _SIDECAR_RESTARTS
        if message or hopeless:
            detail = f"{reason} for image {each['image']} in pod {pod['metadata']['name']}: {message}"
            detail += _PULL_FIX if "-docker.pkg.dev/" in each["image"] and "403 Forbidden" in message else ""
        elif each["name"] == PLUGIN_WAIT and "running" in (each.get("state") or {}):
            detail = _NO_PLUGIN
        if hopeless:
            return HostStatus(state=HostState.STARTING, failure=FailureReason.CANNOT_START, detail=detail, where=where)
    return HostStatus(state=HostState.STARTING, detail=detail, where=where)


def _disruption(pod: Object, status: HostStatus) -> tuple[FailureReason, str] | None:
    """What the cluster did to the pod, unless its program had ended by then."""
    marked = condition(pod, "DisruptionTarget") or {}
    reason, message = dig(pod, "status", "reason"), dig(pod, "status", "message") or ""
    if reason == "Evicted" and "low on resource: memory" in message:
        return FailureReason.OUT_OF_MEMORY, message
    if reason == "Evicted" or reason in _NODE_TAKEN:
        # With no mark, the pod was evicted for passing a limit of its own.
        return FailureReason.PREEMPTED if marked or reason in _NODE_TAKEN else FailureReason.LOST, message or reason
    marked_at = seconds(marked.get("lastTransitionTime"))
    if not marked or (status.ended_at and marked_at and status.ended_at < marked_at):
        return None
    return FailureReason.PREEMPTED, marked.get("message") or marked.get("reason", "")
