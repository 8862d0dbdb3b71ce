"""The Kubernetes targets against real controllers and kubelets, with a shell for a program."""

import json
import time

import pytest

from components.core.clients.kubernetes.api import Api
from components.core.errors import MeshmarkError
from components.targets.base import FailureReason, GangState, HostState
from tests.cluster.jobset_controller import create_children, fail_with_a_job
from tests.cluster.objects import (
    create,
    eventually,
    evict,
    get,
    install_crds,
    leftovers,
    patch,
    pod_of,
    read_on,
    when_all,
)
from tests.cluster.tools import kubectl
from tests.components.targets.kubernetes.gangs import FAMILIES, manifests, open_gang

pytestmark = pytest.mark.cluster

AWKWARD = ["$$", "$(HOME)", "$(JAX_NUM_PROCESSES)", "$$(X)", "a'b\"c", "two\nlines", "{{$}} python3", "", "é `id` \\"]
WAIT = "while :; do sleep 0.2; done"


@pytest.fixture
def launch(namespace, busybox_image):
    """Starts a gang, and returns a function that opens its target afresh, as another step would."""
    started = []

    def start(script, *overrides, hosts=2, args=(), **options):
        document = {"hardware": {"hosts": hosts}, "target": {"kind": "job", "namespace": namespace}}
        options = {"argv": ["sh", "-c", script, "sh", *args], "image": busybox_image} | options
        target, gang = open_gang(document, *overrides, **options)
        target.start(gang)
        started.append((target, gang))
        return target, gang, lambda: open_gang(document, *overrides)[0]

    yield start
    for target, gang in started:
        target.stop(gang)


def troubles(status):
    return [host.failure for host in status.hosts]


def test_text_and_secrets_arrive_unchanged_and_stop_leaves_nothing(launch, namespace, monkeypatch):
    monkeypatch.setenv("OUTSIDE", "s3cret $$ $(HOME)\n")
    kubectl("create", "secret", "generic", "hub", "--from-literal=token=t0ken", "--namespace", namespace)
    env = {f"V{index}": text for index, text in enumerate(AWKWARD)}
    env["left"] = env.pop(f"V{len(AWKWARD) - 1}")  # The shell before the program has a variable of this name.
    words = " ".join(f'"${name}"' for name in [*env, "A", "B", "JAX_PROCESS_ID"])
    script = f'for each in "$@" {words}; do printf %s "$each" | od -An -v -tx1 | tr -d " \\n"; echo; done; printf end'
    secrets = ["secrets.A=env:OUTSIDE", f"secrets.B=k8s:{namespace}/hub/token"]
    target, gang, reopen = launch(script, *secrets, args=AWKWARD, env=env)
    reopen().start(gang)

    assert [host.exit_code for host in when_all(HostState.ENDED, target, gang).hosts] == [0, 0]
    *lines, unfinished = read_on(target, gang, 1)[0]
    assert [bytes.fromhex(line).decode() for line in lines] == [*AWKWARD * 2, "s3cret $$ $(HOME)\n", "t0ken", "1"]
    assert unfinished == "end"
    assert "s3cret" not in json.dumps(get("jobs,pods", namespace))

    target.stop(gang)
    assert target.observe(gang).state is GangState.ABSENT
    eventually(lambda: leftovers(namespace), lambda left: left == ["Secret hub"])


def test_the_host_that_failed_is_told_from_those_stopped_after_it(launch, namespace):
    script = f'if [ "$JAX_PROCESS_ID" = 1 ]; then sleep 3; echo last words; exit 7; fi; {WAIT}'
    target, gang, reopen = launch(script, hosts=3)
    when_all(HostState.ENDED, target, gang)
    eventually(lambda: len(get("pods", namespace)) == 1)
    for observer in (target, reopen()):
        status = observer.observe(gang)
        assert troubles(status) == [FailureReason.STOPPED, None, FailureReason.STOPPED]
        assert status.hosts[1].exit_code == 7
        assert read_on(observer, gang, 1)[0] == ["last words"]
    # As when Kueue evicts a gang for the pod that has just failed.
    patch("job", gang.name, namespace, {"spec": {"suspend": True}})
    assert troubles(reopen().observe(gang)) == [FailureReason.STOPPED, None, FailureReason.STOPPED]


@pytest.mark.parametrize(
    ("remove", "failure"),
    [(evict, FailureReason.PREEMPTED), (lambda pod, at: kubectl("delete", "pod", pod, "-n", at), FailureReason.LOST)],
    ids=["evicted", "deleted"],
)
def test_a_pod_that_vanished_before_anyone_looked_is_still_the_cause(launch, namespace, remove, failure):
    target, gang, reopen = launch(WAIT, hosts=3)
    when_all(HostState.RUNNING, target, gang)
    remove(pod_of(namespace, 2), namespace)
    eventually(lambda: not get("pods", namespace))
    late = reopen()
    assert troubles(late.observe(gang)) == [FailureReason.STOPPED, FailureReason.STOPPED, failure]
    assert late.read_log(gang, 2, "") == ([], "")


def test_exiting_0_after_sigterm_is_not_finishing_but_deletion_after_the_end_is(launch, namespace):
    target, gang, reopen = launch(f'[ "$JAX_PROCESS_ID" = 0 ] && exit 0; trap "exit 0" TERM; sleep 1; echo on; {WAIT}')
    eventually(lambda: target.observe(gang).hosts[0].exit_code == 0 and read_on(target, gang, 1)[0])
    kubectl("delete", "pods", "--all", "--namespace", namespace)
    hosts = when_all(HostState.ENDED, reopen(), gang).hosts
    assert (hosts[0].exit_code, hosts[0].failure, hosts[1].failure) == (0, None, FailureReason.LOST)


def test_a_sidecar_neither_holds_the_pod_nor_changes_its_exit_code(launch, namespace, busybox_image):
    sidecar = {"name": "daemon", "image": busybox_image, "command": ["sh", "-c", WAIT], "restartPolicy": "Always"}
    target, gang, _ = launch("exit 0", f"target.patch.spec.initContainers={json.dumps([sidecar])}", hosts=1)
    eventually(lambda: get("jobs", namespace)[0]["status"].get("succeeded"))
    assert [(host.exit_code, host.failure) for host in target.observe(gang).hosts] == [(0, None)]


@pytest.mark.parametrize(
    ("overrides", "options", "failure", "words"),
    [
        (["target.memory=32Mi"], {"argv": ["tail", "/dev/zero"]}, FailureReason.OUT_OF_MEMORY, "target.memory"),
        ([], {"argv": ["python9"]}, FailureReason.CANNOT_START, "the image has no program python9"),
        ([], {"expires_at": 1e9}, FailureReason.CANNOT_START, "the run has expired"),
        (["secrets.A=k8s:{}/absent/key"], {}, FailureReason.CANNOT_START, 'secret "absent" not found'),
        (["target.service_account=nobody"], {}, FailureReason.CANNOT_START, 'serviceaccount "nobody" not found'),
    ],
    ids=["out of memory", "no program", "expired", "no secret", "no service account"],
)
def test_trouble_is_named(launch, namespace, overrides, options, failure, words):
    target, gang, _ = launch("true", *(each.format(namespace) for each in overrides), hosts=1, **options)
    (host,) = eventually(lambda: target.observe(gang), lambda status: status.hosts[0].failure).hosts
    assert host.failure is failure
    assert words in host.detail


def test_pods_that_a_quota_will_always_refuse_cannot_start(launch, namespace):
    kubectl("create", "quota", "q", "--hard=limits.cpu=100", "--namespace", namespace)
    eventually(lambda: get("resourcequotas", namespace)[0]["status"])
    target, gang, _ = launch("true", hosts=1)
    (host,) = eventually(lambda: target.observe(gang), lambda status: status.hosts[0].failure, timeout_s=30).hosts
    assert host.failure is FailureReason.CANNOT_START
    assert "must specify limits.cpu" in host.detail


def test_a_running_host_ends_at_the_expiry_with_no_one_watching(launch):
    target, gang, _ = launch(WAIT, hosts=1, expires_at=time.time() + 10)
    (host,) = when_all(HostState.ENDED, target, gang).hosts
    assert (host.exit_code, host.failure) == (143, None)
    assert host.ended_at >= int(gang.expires_at)


@pytest.mark.parametrize("kind", ["job", "jobset"])
def test_a_gang_runs_while_its_lease_is_renewed_and_is_then_ended_by_the_cluster(launch, namespace, kind):
    slices = ["hardware.slices=2"] if kind == "jobset" else []
    if kind == "jobset":
        install_crds()
    target, gang, reopen = launch(WAIT, f"target.kind={kind}", *slices, "limits.unsupervised=10s", hosts=1)
    if kind == "jobset":
        assert not target.renew(gang)
        create_children(namespace)
    when_all(HostState.RUNNING, target, gang)

    for _ in range(12):
        assert target.renew(gang)
        time.sleep(1)
    assert {host.state for host in target.observe(gang).hosts} == {HostState.RUNNING}

    eventually(lambda: not get("pods", namespace))
    for host in when_all(HostState.ENDED, reopen(), gang).hosts:
        assert (host.failure, "limits.unsupervised" in host.detail) == (FailureReason.LOST, True)


def test_a_waiting_host_gives_the_schedulers_reason(launch):
    target, gang, _ = launch("true", "target.cpu=999")
    status = eventually(lambda: target.observe(gang), lambda status: "Insufficient cpu" in status.detail)
    assert [host.state for host in status.hosts] == [HostState.PENDING] * 2


def test_a_rotated_log_goes_on_with_no_line_twice(launch, namespace):
    # The kubelet rotates a log at its next look after 10 MB, and then serves only the new file.
    script = """
        echo first; until [ -e /go ]; do sleep 0.1; done
        yes "$1" | head -n 12000
        while :; do echo $((count += 1)); sleep 0.05; done
    """
    target, gang, reopen = launch(script, hosts=1, args=["x" * 1000])
    text, early = eventually(lambda: read_on(target, gang, 0), lambda read: read[0])
    assert text == ["first"]
    kubectl("exec", pod_of(namespace, 0), "--namespace", namespace, "--", "touch", "/go")

    numbers, cursor = [], early
    while kubectl("logs", pod_of(namespace, 0), "--namespace", namespace, "--limit-bytes=5") == "first":
        text, cursor = read_on(target, gang, 0, cursor)
        numbers += [int(line) for line in text if line.isdecimal()]
        time.sleep(0.3)
    after, _ = eventually(lambda: read_on(reopen(), gang, 0, cursor), lambda read: read[0])
    numbers += [int(line) for line in after if line.isdecimal()]
    assert numbers == sorted(set(numbers))
    served = kubectl("logs", pod_of(namespace, 0), "--namespace", namespace, "--limit-bytes=4000")
    assert read_on(reopen(), gang, 0, early)[0][0] == served.partition("\n")[0]


def test_a_queued_gang_waits_with_kueues_reason_and_readmission_is_no_failure(launch, namespace):
    install_crds()
    target, gang, reopen = launch(f"echo $(hostname -i); {WAIT}", "target.queue=gpus")
    queued = target.observe(gang)
    assert (queued.state, queued.detail) == (
        GangState.QUEUED,
        "suspended, and Kueue has made no Workload for this Job yet",
    )

    (job,) = get("jobs", namespace)
    metadata = {"name": "w", "namespace": namespace, "labels": {"kueue.x-k8s.io/job-uid": job["metadata"]["uid"]}}
    pod_sets = [{"name": "main", "count": 2, "template": job["spec"]["template"]}]
    create(
        {
            "apiVersion": "kueue.x-k8s.io/v1beta2",
            "kind": "Workload",
            "metadata": metadata,
            "spec": {"podSets": pod_sets},
        }
    )
    for kind, holds, message, expected in (
        ("QuotaReserved", "False", "LocalQueue gpus doesn't exist", "LocalQueue gpus doesn't exist"),
        ("QuotaReserved", "False", "insufficient quota for cpu", "insufficient quota for cpu"),
        ("Admitted", "True", "", "Kueue has admitted the Job, but it is still suspended"),
    ):
        said = {"type": kind, "status": holds, "reason": "R", "message": message}
        conditions = [{**said, "lastTransitionTime": "2026-01-01T00:00:00Z"}]
        patch("workload", "w", namespace, {"status": {"conditions": conditions}}, "--subresource=status")
        assert target.observe(gang).detail == expected

    patch("job", gang.name, namespace, {"spec": {"suspend": False}})
    admitted = when_all(HostState.RUNNING, target, gang)
    before, cursor = eventually(lambda: read_on(target, gang, 0), lambda read: read[0])
    patch("job", gang.name, namespace, {"spec": {"suspend": True}})
    assert target.observe(gang).state is GangState.QUEUED
    eventually(lambda: not get("jobs", namespace)[0]["status"].get("active"))
    patch("job", gang.name, namespace, {"spec": {"suspend": False}})

    def look():
        status = target.observe(gang)
        assert not any(host.failure or host.state is HostState.ENDED for host in status.hosts)
        return [host.state for host in status.hosts] == [HostState.RUNNING] * 2

    eventually(look)
    assert reopen().observe(gang).since == target.observe(gang).since > admitted.since
    after, _ = eventually(lambda: read_on(target, gang, 0, cursor), lambda read: read[0])
    assert len(after) == 1
    assert after != before


def test_a_jobsets_hosts_have_global_ranks_and_find_the_coordinator(launch, namespace):
    install_crds()
    script = """
        echo "$JAX_PROCESS_ID of $JAX_NUM_PROCESSES"
        if [ "$JAX_PROCESS_ID" = 0 ]; then
            mkdir /site; echo coordinator >/site/index.html; httpd -p "${JAX_COORDINATOR_ADDRESS#*:}" -h /site
        fi
        until wget -q -O- "http://$JAX_COORDINATOR_ADDRESS/" 2>/dev/null; do sleep 0.2; done
    """
    target, gang, reopen = launch(script + WAIT, "target.kind=jobset", "hardware.slices=2")
    assert [host.state for host in target.observe(gang).hosts] == [HostState.PENDING] * 4
    create_children(namespace)
    for host in range(4):
        eventually(lambda host=host: read_on(target, gang, host)[0] == [f"{host} of 4", "coordinator"])

    evict(pod_of(namespace, 0, "jobset.sigs.k8s.io/job-index=1"), namespace)
    expected = [None, None, FailureReason.PREEMPTED, FailureReason.STOPPED]
    eventually(lambda: troubles(target.observe(gang)), lambda seen: seen == expected)
    eventually(lambda: fail_with_a_job(namespace))
    for observer in (target, reopen()):
        assert troubles(observer.observe(gang)) == [FailureReason.STOPPED, FailureReason.STOPPED, *expected[2:]]
    target.stop(gang)
    assert not get("jobsets,pods", namespace)
    eventually(lambda: not leftovers(namespace))


def test_only_expired_gangs_are_removed(launch, namespace):
    target, kept, _ = launch("true", "target.cpu=999")
    _, expired, _ = launch("true", "target.cpu=999", expires_at=time.time() - 1)
    kubectl("create", "job", "theirs", "--image=none", "--namespace", namespace)
    assert target.remove_expired(time.time()) == [expired.name]
    assert {job["metadata"]["name"] for job in get("jobs", namespace)} == {kept.name, "theirs"}
    eventually(lambda: not any(expired.name in each for each in leftovers(namespace)))


def test_a_misspelt_patch_is_refused_and_creates_nothing(launch, namespace):
    with pytest.raises(MeshmarkError, match=r"unknown field .*hostIPc.*Check target\.patch"):
        launch("true", "target.patch.spec.hostIPc=true")
    assert not leftovers(namespace)


def test_a_look_takes_the_same_calls_for_any_number_of_hosts(launch, namespace, monkeypatch):
    gangs = [launch("true", "target.cpu=999", hosts=hosts)[:2] for hosts in (2, 40)]
    eventually(lambda: len(get("pods", namespace)) == 42)
    calls, send = [], Api.open
    monkeypatch.setattr(Api, "open", lambda *args: calls.append(args[2]) or send(*args))
    counts = []
    for target, gang in gangs:
        target.observe(gang)
        target.read_log(gang, 0, "")
        counts.append(len(calls) - sum(counts))
    assert counts == [2, 2]


@pytest.mark.parametrize("family", FAMILIES)
def test_manifests_pass_strict_validation(cluster, family):
    """A JobSet's schema says little of its pods, so its Job is judged too."""
    install_crds()
    items = manifests(FAMILIES[family], "target.namespace=default", "secrets.HF_TOKEN=k8s:default/hub/token")
    for replicated in items[0]["spec"].get("replicatedJobs", ()):
        items.append({"apiVersion": "batch/v1", "kind": "Job", **replicated["template"], "metadata": {"name": "job"}})
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    said = kubectl("create", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "-f-", stdin=listed)
    assert said.count("created (server dry run)") == len(items) == 2
