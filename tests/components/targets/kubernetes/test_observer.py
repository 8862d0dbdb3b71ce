"""Looks at gangs in states that depend on timing. tests/cluster has those that a real cluster can be put into."""

import time

import pytest

from components.targets.base import FailureReason, GangState, HostState
from tests.components.targets.kubernetes.gangs import open_gang
from tests.components.targets.kubernetes.test_connect import write_kubeconfig
from tests.components.targets.kubernetes.test_host_status import NOW, at, ended, holds

PATHS = {
    "job": "/apis/batch/v1/namespaces/default/jobs",
    "jobset": "/apis/jobset.x-k8s.io/v1alpha2/namespaces/default/jobsets",
}


@pytest.fixture
def look_at(server, monkeypatch):
    """Serves a workload of one host, and returns a function that observes it with its container in some state."""
    write_kubeconfig(server, {})

    def serve(kind="job", *, suspend=False, conditions=()):
        target, gang = open_gang({"target": {"kind": kind}})
        metadata = {"name": gang.name, "namespace": "default", "uid": "u", "creationTimestamp": at(0)}
        top = {"kind": kind, "metadata": metadata, "spec": {"suspend": suspend}, "status": {"conditions": conditions}}
        server.objects[f"{PATHS[kind]}/{gang.name}"] = top
        server.serve_list(PATHS["job"], [top])

        def look(second, state):
            status = {"startTime": at(0), "containerStatuses": [{"name": "host", "image": "i", "state": state}]}
            pod = {"metadata": metadata, "spec": {"nodeName": "n"}, "status": status}
            server.serve_list("/api/v1/namespaces/default/pods", [pod])
            with monkeypatch.context() as patch:
                patch.setattr(time, "time", lambda: NOW + second)
                return target.observe(gang)

        return look

    return serve


def test_a_registrys_two_minutes_run_from_its_first_error_however_long_the_pull_has_taken(look_at):
    look = look_at()
    broken = {"waiting": {"reason": "ErrImagePull", "message": "read: connection reset by peer"}}
    assert look(290, {"waiting": {"reason": "ContainerCreating"}}).hosts[0].failure is None
    assert [look(second, broken).hosts[0].failure for second in (300, 415, 425)] == [
        None,
        None,
        FailureReason.CANNOT_START,
    ]


@pytest.mark.parametrize(
    ("kind", "end", "code"), [("job", "Failed", 3), ("job", "Complete", 0), ("jobset", "Completed", 0)]
)
def test_a_workload_that_was_evicted_as_it_ended_is_not_waiting_in_the_queue(look_at, kind, end, code):
    assert look_at(kind, suspend=True)(20, ended(code, 9)).state is GangState.QUEUED
    (host,) = look_at(kind, suspend=True, conditions=[holds(end, 10)])(20, ended(code, 9)).hosts
    assert (host.state, host.exit_code, host.failure) == (HostState.ENDED, code, None)


@pytest.mark.parametrize(
    ("spec", "status", "words"),
    [
        (
            {},
            {
                "conditions": [
                    holds("Evicted", message="Preempted."),
                    holds("QuotaReserved", status="False", message="no quota"),
                ]
            },
            "evicted (Preempted); no quota",
        ),
        ({"active": False}, {}, "Workload w is deactivated until its spec.active is set to true"),
        (
            {},
            {
                "conditions": [holds("QuotaReserved")],
                "admissionChecks": [{"name": "dws", "state": "Pending", "message": "No stock."}],
            },
            "quota is reserved, but admission checks are not done. dws is Pending: No stock",
        ),
    ],
)
def test_an_older_kueue_gives_its_reason(look_at, server, spec, status, words):
    server.objects["/apis/kueue.x-k8s.io"] = {"versions": [{"version": "v1beta1"}]}
    workload = {"metadata": {"name": "w"}, "spec": spec, "status": status}
    server.serve_list("/apis/kueue.x-k8s.io/v1beta1/namespaces/default/workloads", [workload])
    assert look_at(suspend=True)(5, {}).detail == words
