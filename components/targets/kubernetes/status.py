"""One look at a gang, in a fixed number of calls."""

import re
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from components.core.clients.kubernetes.api import Api
from components.core.clients.kubernetes.objects import EVENTS, JOBS, PODS, Object, Resource, condition, dig, seconds
from components.core.errors import ServiceError
from components.spec.kubernetes import CONTAINER
from components.targets.base import FailureReason, Gang, GangState, GangStatus, HostState, HostStatus
from components.targets.kubernetes.host_status import (
    JobRecord,
    after_vanishing,
    has_vanished,
    host_statuses,
    read_record,
)
from components.targets.kubernetes.kueue import why_queued
from components.targets.kubernetes.labels import gang_selector
from components.targets.kubernetes.manifests import HOST_INDEX, SLICE_INDEX
from components.targets.kubernetes.pod_status import PodStatus, deletion_requested, read_pod_status

# A start that takes longer than this is worth asking the events about.
_SLOW_START_S = 5.0
_REFUSED_FOR_GOOD = re.compile(
    r"violates PodSecurity|serviceaccount \S+ not found|no PriorityClass with|is invalid:|quota: \S+ must specify"
)
# The conditions of a Job or JobSet that will start no more pods.
_ENDS = ("FailureTarget", "Failed", "SuccessCriteriaMet", "Complete", "Completed")
_SIGNALLED = f"reason=Killing,involvedObject.fieldPath=spec.containers{{{CONTAINER}}}"
_GRACE = "deletionGracePeriodSeconds"
_POD_NAME = re.compile(r"(?:-slice-(\d+))?-(\d+)-\w+")


class GangReader:
    def __init__(self, api: Api, namespace: str, resource: Resource, hosts_per_job: int) -> None:
        self._api, self._namespace, self._resource, self._hosts_per_job = api, namespace, resource, hosts_per_job
        self._lock = threading.Lock()
        self._pods: dict[int, Object] = {}
        self._pods_of, self._pods_at = "", 0.0
        # Pods vanish, so what was seen of them is kept for as long as the same admission lasts.
        self._seen: dict[int, PodStatus] = {}
        self._admission = ("", 0.0)
        self._deletions: dict[str, Object] = {}  # By the pod's uid.

    def pod_of(self, gang: Gang, host: int, *, max_age_s: float) -> Object | None:
        with self._lock:  # Many threads may read logs at once, and one list serves them all.
            if self._pods_of != gang.name or time.monotonic() - self._pods_at > max_age_s:
                self._list_pods(gang)
            return self._pods.get(host)

    def observe(self, gang: Gang) -> GangStatus:
        # Pods come first, so that whatever has happened to one shows in the newer objects that own it.
        self._list_pods(gang)
        top = self._api.get(self._resource.path(self._namespace, gang.name))
        if top is None or top["metadata"].get("deletionTimestamp"):
            return GangStatus(state=GangState.ABSENT)
        created = seconds(top["metadata"]["creationTimestamp"]) or 0.0
        if _is_suspended(top):
            # Until its controller notes an eviction, that has only just happened.
            since = _changed_at(top, "True") or (time.time() if top.get("status") else created)
            return GangStatus(state=GangState.QUEUED, since=since, detail=why_queued(self._api, top))
        since = _changed_at(top, "False") or created
        if self._admission != (top["metadata"]["uid"], since):
            self._admission, self._seen = (top["metadata"]["uid"], since), {}
        jobs = self._jobs(gang, top)
        record = read_record(top, jobs)
        hosts = host_statuses(
            self._pod_statuses(gang, jobs, record, since), record, lambda: self._deleted_by_job(gang, since)
        )
        if time.time() - since > _SLOW_START_S:
            hosts = self._with_warnings(gang, hosts, since)
        waiting = (host.detail for host in hosts if host.state in (HostState.PENDING, HostState.STARTING))
        return GangStatus(state=GangState.ADMITTED, since=since, detail=next(filter(None, waiting), ""), hosts=hosts)

    def _list_pods(self, gang: Gang) -> None:
        pods = list(self._api.items(PODS.path(self._namespace), labelSelector=gang_selector(gang.name)))
        self._restore_deletion_times(gang, [pod["metadata"] for pod in pods if deletion_requested(pod)])
        # Where a host has had several pods, the newest is its own, unless that is a duplicate on its way out.
        ordered = sorted(pods, key=lambda pod: (not deletion_requested(pod), pod["metadata"]["creationTimestamp"]))
        self._pods = {self._first_host(pod) + _index(pod, HOST_INDEX): pod for pod in ordered}
        self._pods_of, self._pods_at = gang.name, time.monotonic()

    def _restore_deletion_times(self, gang: Gang, deleted: Sequence[Object]) -> None:
        """Once a pod has stopped, the kubelet deletes it again with no grace period, which moves the time to then."""
        new = [each for each in deleted if each["uid"] not in self._deletions]
        moved = {each["uid"] for each in new if not each.get(_GRACE)}
        signals = self._events(gang, 0, _SIGNALLED) if moved else ()
        signalled = {
            uid: event.get("firstTimestamp")
            for event in signals
            if (uid := event["involvedObject"].get("uid")) in moved
        }
        for each in new:
            due = signalled.get(each["uid"]) or each["deletionTimestamp"]
            self._deletions[each["uid"]] = {"deletionTimestamp": due, _GRACE: each.get(_GRACE, 0)}
        for each in deleted:
            each.update(self._deletions[each["uid"]])

    def _first_host(self, item: Object) -> int:
        return _index(item, SLICE_INDEX) * self._hosts_per_job

    def _jobs(self, gang: Gang, top: Object) -> dict[int, Object]:
        if self._resource == JOBS:
            return {0: top}
        jobs = self._api.items(JOBS.path(self._namespace), labelSelector=gang_selector(gang.name))
        return {self._first_host(job): job for job in jobs}

    def _pod_statuses(self, gang: Gang, jobs: Mapping[int, Object], record: JobRecord, since: float) -> list[PodStatus]:
        now = time.time()
        present = {
            host: read_pod_status(pod, now, self._seen.get(host))
            for host, pod in self._pods.items()
            if not _was_evicted_by_queue(pod, jobs.get(host - host % self._hosts_per_job))
        }
        self._seen |= present
        gone = [host for host in range(gang.hosts) if host not in present and has_vanished(host, record)]
        unexplained = [host for host in gone if host not in self._seen or not self._seen[host].status.ended_at]
        stops = self._stops(gang, since) if unexplained else {}
        present |= {host: after_vanishing(host, self._seen.get(host), record, stops.get(host)) for host in gone}
        uncreated = PodStatus(HostStatus(state=HostState.PENDING, detail="its pod has not been created"))
        return [present.get(host, uncreated) for host in range(gang.hosts)]

    def _stops(self, gang: Gang, since: float) -> dict[int, float]:
        """When the kubelet signalled each host's program. The events outlive the pods, by an hour."""
        stops = {}
        for event in self._events(gang, since, _SIGNALLED):
            host = self._host_of(gang, event["involvedObject"]["name"])
            if host is not None and (at := seconds(event.get("firstTimestamp"))) and at > since:
                stops[host] = at
        return stops

    def _deleted_by_job(self, gang: Gang, since: float) -> set[int]:
        """The hosts whose pods the Job controller says it deleted. Of a large gang's, it names only the first."""
        pods = (
            each.get("message", "").rpartition(" ")[2] for each in self._events(gang, since, "reason=SuccessfulDelete")
        )
        return {host for pod in pods if (host := self._host_of(gang, pod)) is not None}

    def _host_of(self, gang: Gang, pod: str) -> int | None:
        name = _POD_NAME.fullmatch(pod.removeprefix(gang.name))
        return int(name[1] or 0) * self._hosts_per_job + int(name[2]) if name else None

    def _with_warnings(self, gang: Gang, hosts: list[HostStatus], since: float) -> list[HostStatus]:
        """Why a pod is not created, or its volume not mounted, shows in events alone."""
        silent = {
            host
            for host, each in enumerate(hosts)
            if (each.state is HostState.PENDING and not each.where)
            or (each.state is HostState.STARTING and not each.detail)
        }
        if not silent:
            return hosts
        events = sorted(self._events(gang, since, "type=Warning"), key=_last_time)
        by_pod = {each["involvedObject"]["name"]: each.get("message", "") for each in events}
        refusals = [each.get("message", "") for each in events if "Creat" in each.get("reason", "") and _of_owner(each)]
        told = list(hosts)
        for host in silent:
            if hosts[host].where:
                told[host] = replace(hosts[host], detail=by_pod.get(self._pods[host]["metadata"]["name"], ""))
            elif refusals:
                failure = FailureReason.CANNOT_START if _REFUSED_FOR_GOOD.search(refusals[-1]) else None
                told[host] = replace(hosts[host], failure=failure, detail=refusals[-1])
        return told

    def _events(self, gang: Gang, since: float, selector: str) -> Iterable[Object]:
        try:
            events = list(self._api.items(EVENTS.path(self._namespace), fieldSelector=selector))
        except ServiceError as error:
            if error.status != 403:
                raise
            return ()
        ours = (each for each in events if f"{each['involvedObject'].get('name')}-".startswith(f"{gang.name}-"))
        return [each for each in ours if _last_time(each) >= since]


def _index(item: Object, annotation: str) -> int:
    return int(dig(item, "metadata", "annotations", annotation) or 0)


def _is_suspended(item: Object) -> bool:
    """Kueue may evict a workload just as it ends, and nothing will admit that one again."""
    held = item["spec"].get("suspend") or condition(item, "Suspended")
    return bool(held) and not any(condition(item, end) for end in _ENDS)


def _changed_at(item: Object, suspended: str) -> float | None:
    return seconds(dig(condition(item, "Suspended", suspended), "lastTransitionTime"))


def _was_evicted_by_queue(pod: Object, job: Object | None) -> bool:
    """Whether the pod is left over from before its Job was last suspended."""
    if job is None:
        return False
    deleted_at, resumed_at = deletion_requested(pod), _changed_at(job, "False")
    return _is_suspended(job) or bool(deleted_at and resumed_at and deleted_at <= resumed_at)


def _of_owner(event: Object) -> bool:
    return bool(event["involvedObject"].get("kind") != "Pod")


def _last_time(event: Object) -> float:
    return seconds(event.get("lastTimestamp") or event["metadata"]["creationTimestamp"]) or 0.0
