"""What pods look like in states that the test cluster cannot be put into, or not at will."""

from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from components.core.clients.kubernetes.objects import JOBS
from components.targets.base import FailureReason, HostState
from components.targets.kubernetes.host_status import after_vanishing, host_statuses, read_record
from components.targets.kubernetes.pod_status import read_pod_status
from components.targets.kubernetes.status import GangReader

NOW = 1_800_000_000
RUNNING = {"running": {}}


def at(second):
    return f"{datetime.fromtimestamp(NOW + second, UTC):%Y-%m-%dT%H:%M:%SZ}"


def ended(code, second):
    return {"terminated": {"exitCode": code, "finishedAt": at(second)}}


def holds(kind, second=0, status="True", **more):
    return {"type": kind, "status": status, "lastTransitionTime": at(second), **more}


def seen(state, *, deleted=None, now=0, last=None, restarts=0, **status):
    metadata = {"name": "gang-0-abcde"}
    if deleted is not None:
        metadata |= {"deletionTimestamp": at(deleted + 30), "deletionGracePeriodSeconds": 30}
    container = {"name": "host", "image": "example.com/i:1", "state": state, "restartCount": restarts}
    status = {"containerStatuses": [container], **status}
    pod = {"metadata": metadata, "spec": {"nodeName": "n", "subdomain": "gang"}, "status": status}
    return read_pod_status(pod, NOW + now, last)


def record(*conditions, **status):
    job = {"status": {"conditions": conditions, **status}}
    return read_record(job, {0: job})


def troubles(pod_statuses, *conditions):
    return [host.failure for host in host_statuses(pod_statuses, record(*conditions))]


@pytest.mark.parametrize(
    ("status", "failure"),
    [
        ({"reason": "Terminated", "message": "in response to imminent node shutdown"}, FailureReason.PREEMPTED),
        ({"conditions": [holds("DisruptionTarget", 5, reason="DeletionByPodGC")]}, FailureReason.PREEMPTED),
        ({"conditions": [holds("DisruptionTarget", 11)]}, None),
        ({"reason": "Evicted", "message": "The node was low on resource: memory."}, FailureReason.OUT_OF_MEMORY),
        ({"reason": "Evicted", "message": "Usage of EmptyDir volume exceeds the limit"}, FailureReason.LOST),
    ],
)
def test_what_the_cluster_did_counts_unless_the_program_had_ended(status, failure):
    assert seen(ended(0, 10), **status).status.failure is failure


def test_a_pod_that_the_kubelet_turned_away_is_lost():
    status = seen({}, phase="Failed", reason="OutOfnvidia.com/gpu").status
    assert (status.state, status.failure, status.detail) == (HostState.ENDED, FailureReason.LOST, "OutOfnvidia.com/gpu")


@pytest.mark.parametrize(
    ("reason", "message", "at_once"),
    [
        ("ErrImagePull", "example.com/i:1: not found", True),
        ("ErrImagePull", "unexpected status: 403 Forbidden", True),
        ("ErrImagePull", "unexpected status: 503 Service Unavailable", False),
        ("ErrImagePull", "pull QPS exceeded", False),
        ("CreateContainerConfigError", "failed to sync secret cache: timed out waiting for the condition", False),
        ("CreateContainerError", "context deadline exceeded", False),
        ("CreateContainerError", 'failed to reserve container name "host_gang-0"', False),
        ("CreateContainerError", "no users found", True),
        ("CreateContainerConfigError", 'secret "gang" not found', False),
        ("CreateContainerConfigError", 'secret "other" not found', True),
    ],
)
def test_a_failure_to_start_that_may_pass_gets_some_time(reason, message, at_once):
    waiting = {"waiting": {"reason": reason, "message": message}}
    first = seen(waiting)
    assert (first.status.failure is FailureReason.CANNOT_START) == at_once
    late = seen(waiting, now=200, last=first).status
    assert late.failure is FailureReason.CANNOT_START
    assert "image example.com/i:1 in pod gang-0-abcde" in late.detail


def test_a_sidecar_that_keeps_crashing_cannot_start():
    assert seen({"waiting": {"reason": "CrashLoopBackOff"}}, restarts=3).status.failure is FailureReason.CANNOT_START


def test_a_host_on_a_dead_node_is_lost_though_its_peer_failed_the_job():
    silent = seen(RUNNING, deleted=101, conditions=[holds("Ready", 50, "False"), holds("ContainersReady")])
    assert troubles([seen(ended(134, 100)), silent], holds("FailureTarget", 101)) == [None, FailureReason.LOST]


def test_peers_are_bystanders_before_the_job_has_said_why():
    assert troubles([seen(ended(143, 12), deleted=11), seen(ended(1, 10))]) == [FailureReason.STOPPED, None]


def test_a_pod_deleted_before_its_peer_crashed_is_the_cause():
    hosts = [seen(ended(134, 10)), seen(ended(143, 10), deleted=10)]
    assert troubles(hosts, holds("FailureTarget", 11)) == [None, FailureReason.LOST]


def test_a_deleted_pod_may_finish_its_checkpoint():
    (host,) = host_statuses([seen(RUNNING, deleted=10)], record())
    assert (host.state, host.failure) == (HostState.RUNNING, None)


def test_hosts_that_exit_0_at_the_deadline_have_not_finished():
    hosts = [seen(ended(0, 11), deleted=10)] * 2
    assert troubles(hosts, holds("Failed", 10, reason="DeadlineExceeded")) == [FailureReason.LOST] * 2


def test_with_no_evidence_left_a_failed_job_is_never_all_bystanders():
    failed = record(holds("Failed", 10, reason="BackoffLimitExceeded"), completedIndexes="0,2-3")
    hosts = host_statuses([after_vanishing(host, None, failed, None) for host in range(4)], failed)
    assert [(host.exit_code, host.failure) for host in hosts] == [
        (0, None),
        (None, FailureReason.LOST),
        (0, None),
        (0, None),
    ]


@pytest.mark.parametrize(
    ("by_job", "failures"),
    [
        ({0, 1}, [FailureReason.STOPPED, FailureReason.STOPPED, FailureReason.LOST]),
        ({0}, [FailureReason.STOPPED, FailureReason.MAYBE_LOST, FailureReason.MAYBE_LOST]),
    ],
)
def test_of_pods_that_vanished_in_one_second_those_that_the_job_deleted_are_not_blamed(by_job, failures):
    failed = record(holds("Failed", 5))
    gone = [after_vanishing(host, None, failed, NOW + 5) for host in range(3)]

    assert [host.failure for host in host_statuses(gone, failed, lambda: by_job)] == failures


@pytest.mark.parametrize("code", [0, 143])
@pytest.mark.parametrize("watched", [True, False], ids=["seen as it was deleted", "known from its event"])
def test_a_pod_was_deleted_before_it_ended_though_the_kubelet_deletes_it_again_later(code, watched):
    def pod(state, due, grace):
        metadata = {"name": "gang-0-abcde", "uid": "u", "creationTimestamp": at(0)}
        metadata |= {"deletionTimestamp": at(due), "deletionGracePeriodSeconds": grace}
        return {"metadata": metadata, "spec": {}, "status": {"containerStatuses": [{"name": "host", "state": state}]}}

    signal = {"involvedObject": {"name": "gang-0-abcde", "uid": "u"}, "firstTimestamp": at(9), "lastTimestamp": at(9)}
    job = {"metadata": {"uid": "j", "creationTimestamp": at(0)}, "spec": {}}
    listed = {"events": [] if watched else [signal], "pods": [pod(RUNNING, 39, 30)]}
    api = SimpleNamespace(get=lambda _: job, items=lambda path, **_: listed[path.rpartition("/")[2]])
    reader, gang = GangReader(api, "team", JOBS, 1), SimpleNamespace(name="gang", hosts=1)
    if watched:
        reader.observe(gang)
    listed["pods"] = [pod(ended(code, 10), 11, 0)]

    assert [host.failure for host in reader.observe(gang).hosts] == [FailureReason.LOST]
