"""The readiness check against a real API server, and its verdicts against what the real scheduler then does."""

import json
import subprocess
import time
from dataclasses import dataclass, field

import pytest

from components.core.clients.kubernetes.objects import condition
from components.core.readiness import Level
from components.run.pace import Lease
from components.spec.load import load_spec
from components.targets.base import HostState
from components.targets.kubernetes.permissions import rules
from tests.cli import meshmark
from tests.cluster.objects import create, eventually, get, install_crds, patch, read_on, when_all
from tests.cluster.tools import kubectl
from tests.components.targets.kubernetes.gangs import open_gang
from tests.components.targets.kubernetes.nodes import GKE, GPU, TPU, gpu_node, holder, queues, tpu_node

pytestmark = pytest.mark.cluster

# Objects outside any namespace carry this label, by which they are removed.
MARK = {"test": "readiness"}
A100S = ("hardware.accelerator=a2-highgpu-8g", "hardware.hosts=2")
SHARED = (*A100S, "hardware.devices_per_host=4")
SLICE = ("hardware.accelerator=v4-16",)


@dataclass
class State:
    spec: tuple
    nodes: list
    level: Level
    words: str
    holders: list = field(default_factory=list)
    passes: tuple = ()  # For NOT_YET: a kubectl command after which the gang must be placed.


DRIVERS = json.dumps({"status": {"capacity": {GPU: "8"}, "allocatable": {GPU: "8"}}})
READY = json.dumps({"status": {"conditions": [{"type": "Ready", "status": "True"}]}})
FREE_UP = ("delete", "pod", "holder-b", "--force")
A, B = gpu_node("a"), gpu_node("b")
SPOT = {f"{GKE}gke-spot": "true"}
STATES = {
    "free": State(A100S, [A, B], Level.OK, "There is room for 2 hosts with 8 nvidia.com/gpu"),
    "sharing a node": State(SHARED, [A], Level.OK, "room"),
    "one node short": State(A100S, [A], Level.NEVER, "room for 1 on the 1 matching node"),
    "spread over one node": State((*SHARED, "target.placement=spread"), [A], Level.NEVER, "room for 1"),
    "busy": State(A100S, [A, B], Level.NOT_YET, "holder-b: b", [holder("b", {GPU: "1"})], FREE_UP),
    "fragmented": State(
        SHARED, [A, B], Level.NOT_YET, "Busy", [holder("a", {GPU: "3"}), holder("b", {GPU: "5"})], FREE_UP
    ),
    "GPUs free but cores busy": State(
        (*A100S, "target.cpu=50"), [A, B], Level.NOT_YET, "Busy", [holder("b", {"cpu": "46100m"})], FREE_UP
    ),
    "cordoned": State(
        A100S, [A, gpu_node("b", unschedulable=True)], Level.NOT_YET, "kubectl uncordon b", passes=("uncordon", "b")
    ),
    "not ready": State(
        A100S,
        [A, gpu_node("b", ready=False)],
        Level.NOT_YET,
        "Not ready: b",
        passes=("patch", "node", "b", "--subresource=status", "--patch", READY),
    ),
    "no drivers yet": State(
        A100S,
        [A, gpu_node("b", gpus=0)],
        Level.NOT_YET,
        "Drivers are not installed yet",
        passes=("patch", "node", "b", "--subresource=status", "--patch", DRIVERS),
    ),
    "tainted": State(A100S, [A, gpu_node("b", taint="team")], Level.NEVER, "kubectl taint node b team:NoSchedule-"),
    "tainted and tolerated": State(
        (*A100S, 'target.patch.spec.tolerations=[{"key": "team", "operator": "Exists"}]'),
        [A, gpu_node("b", taint="team")],
        Level.OK,
        "room",
    ),
    "nodes too small": State(A100S, [gpu_node(name, gpus=4) for name in "abcd"], Level.NEVER, "with 4 nvidia.com/gpu"),
    "too little memory": State((*A100S, "target.memory=1Ti"), [A, B], Level.NEVER, "with 600Gi memory"),
    "another GPU": State(("hardware.accelerator=l4-1",), [A], Level.NEVER, "The closest have nvidia-tesla-a100"),
    "spot wanted": State((*SHARED, "hardware.capacity=spot"), [A], Level.NEVER, "gke-spot=true"),
    "spot only": State(SHARED, [gpu_node("a", labels=SPOT)], Level.NEVER, "Set hardware.capacity=spot"),
    "spot, tainted by GKE": State(
        (*SHARED, "hardware.capacity=spot"), [gpu_node("a", labels=SPOT, taint=f"{GKE}gke-spot")], Level.OK, "room"
    ),
    "a whole slice": State(SLICE, [tpu_node("a"), tpu_node("b")], Level.OK, "in one node pool"),
    "wrong topology": State(
        SLICE, [tpu_node(name, topology="2x2x4") for name in "abcd"], Level.NEVER, "The closest have 2x2x4"
    ),
    "halves of two slices": State(SLICE, [tpu_node("a"), tpu_node("b", pool="other")], Level.NEVER, "room for 0"),
    "a slice in use": State(
        SLICE, [tpu_node("a"), tpu_node("b")], Level.NOT_YET, "Busy", [holder("b", {TPU: "4"})], FREE_UP
    ),
}


def nodes_have_settled():
    """A new node is tainted as not ready until a controller has seen it."""
    return not any(condition(node, "Ready") and "not-ready" in str(node["spec"]) for node in get("nodes", "default"))


@pytest.fixture
def put(namespace):
    """Creates objects, and removes them afterwards. Pods on a node without a kubelet go only by force."""
    kinds = set()

    def put(*items):
        for item in items:
            item["metadata"] |= {"namespace": namespace, "labels": item["metadata"].get("labels", {}) | MARK}
        kinds.update(item["kind"] for item in items)
        if items:
            create(*items)
        if "Node" in kinds:
            eventually(nodes_have_settled)

    yield put
    kubectl("delete", "jobs,pods", "--all", "--force", "--wait=false", "--namespace", namespace)
    if kinds:
        kubectl("delete", ",".join(kinds), "--selector=test=readiness", "--wait=false", "--namespace", namespace)


def gang_in(namespace, *overrides, **options):
    return open_gang({"target": {"kind": "job", "namespace": namespace}}, *overrides, **options)


def verdict(namespace, *overrides, subject=None):
    """The worst level, and all that the findings at that level say."""
    target, gang = gang_in(namespace, *overrides)
    findings = [each for each in target.check(gang) if subject in (None, each.subject)]
    level = max((each.level for each in findings), key=list(Level).index, default=Level.OK)
    assert level is Level.OK or all(each.fix for each in findings if each.level is level)
    return level, " ".join(f"{each.message} {each.fix}" for each in findings if each.level is level)


def placed(target, gang):
    """Whether the scheduler has given every host a node, once it has spoken of each."""

    def has_spoken(status):
        return all(host.state is not HostState.PENDING or "nodes are available" in host.detail for host in status.hosts)

    return all(
        host.state is not HostState.PENDING for host in eventually(lambda: target.observe(gang), has_spoken).hosts
    )


@pytest.mark.parametrize("name", STATES)
def test_the_verdict_agrees_with_the_scheduler(namespace, put, name):
    state = STATES[name]
    put(*state.nodes, *state.holders)
    level, words = verdict(namespace, *state.spec)
    assert level is state.level, words
    assert state.words in words
    target, gang = gang_in(namespace, *state.spec)
    target.start(gang)
    assert placed(target, gang) == (level is Level.OK)
    if level is Level.NOT_YET:
        kubectl(*state.passes, "--namespace", namespace)
        eventually(lambda: placed(target, gang))
        eventually(lambda: [each.level for each in target.check(gang) if each.subject == "nodes"] == [Level.OK])


def test_every_problem_is_reported_at_once(namespace, put):
    put({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": {"pods": "1"}}})
    kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/enforce=baseline")
    done = meshmark(
        *(
            "check",
            "gke-a3-7b",
            "target.kind=job",
            f"target.namespace={namespace}",
            "image.ref=example.com/i@sha256:" + "0" * 64,
        ),
        *("target.service_account=nobody", "target.priority_class=urgent", "secrets.TOKEN=env:NOT_SET"),
        "target.volumes=[{path: /a, claim: data}, {path: /b, bucket: data}]",
    )
    assert done.returncode == 4, done.stderr
    for words in (
        "nvidia-h100-80gb",
        "kubectl create serviceaccount nobody",
        "no PriorityClass urgent",
        "no PersistentVolumeClaim data",
        "GcsFuseCsiDriver=ENABLED",
        "env:NOT_SET",
        "nccl-tcpx-installer.yaml",
        "no Network vpc1, vpc2, vpc3, vpc4",
        "ResourceQuota q allows 1 pods",
        'violate PodSecurity "baseline',
        "multislice-queue",
    ):
        assert words in done.stdout + done.stderr


def test_a_missing_namespace_and_a_bad_patch_are_named(namespace):
    assert verdict("absent") == (Level.NEVER, "Namespace absent does not exist. kubectl create namespace absent")
    for change in ("target.patch.spec.hostIPc=true", "target.patch.spec.tolerations=all"):
        level, words = verdict(namespace, change)
        assert level is Level.NEVER
        assert "would refuse the Job" in words


@pytest.mark.parametrize(
    ("items", "overrides", "level", "words"),
    [
        (queues(), [], Level.OK, "Queue gpus is active"),
        (queues(), ["target.queue=tpus"], Level.NEVER, "no LocalQueue tpus"),
        (queues()[2:], [], Level.NEVER, "ClusterQueue all, which does not exist"),
        (queues(gpus=8), [], Level.NEVER, "needs 16 nvidia.com/gpu, and ClusterQueue all has a quota of 8"),
        (queues(gpus=8, cohortName="shared"), [], Level.WARNING, "only if cohort shared lends"),
        (queues(flavor={"nodeLabels": {f"{GKE}gke-accelerator": "nvidia-l4"}}), [], Level.NEVER, "No flavor"),
        (queues(flavor={"nodeLabels": SPOT}), [], Level.NEVER, "No flavor"),
        (queues(flavor={"nodeTaints": [{"key": "team", "effect": "NoSchedule"}]}), [], Level.NEVER, "No flavor"),
        (queues(stopPolicy="Hold"), [], Level.NOT_YET, "is stopped (Hold)"),
        (queues(namespaces={"matchLabels": {"a": "b"}}), [], Level.NEVER, "leaves out namespace"),
        (queues(), ["target.cpu=1"], Level.WARNING, "no quota for cpu"),
    ],
)
def test_queues(namespace, put, items, overrides, level, words):
    install_crds()
    put(*items)
    found, said = verdict(namespace, *A100S, "target.queue=gpus", *overrides, subject="queue")
    assert found is level, said
    assert words in said


def test_a_taint_that_the_queues_flavor_tolerates_is_no_obstacle(namespace, put):
    install_crds()
    put(*queues(flavor={"tolerations": [{"key": "team", "operator": "Exists"}]}), A, gpu_node("b", taint="team"))
    eventually(lambda: verdict(namespace, *A100S, "target.queue=gpus"), lambda seen: seen[0] is Level.OK, timeout_s=20)
    assert verdict(namespace, *A100S)[0] is Level.NEVER


def test_a_queued_gang_is_not_held_back_by_those_ahead_of_it(namespace, put):
    install_crds()
    put(*queues(), A, B, holder("b", {GPU: "8"}))
    usage = {"flavorsReservation": [{"name": "f", "resources": [{"name": GPU, "total": "8"}]}]}
    patch("clusterqueue", "all", namespace, {"status": usage}, "--subresource=status")
    _, words = eventually(
        lambda: verdict(namespace, *A100S, "target.queue=gpus", "target.kind=jobset"),
        lambda seen: seen[0] is Level.WARNING,
    )
    assert "8 nvidia.com/gpu free. It will wait" in words


@pytest.fixture
def as_runner(namespace, tmp_path, kubeconfig, monkeypatch):
    """From here on meshmark, but not kubectl, is a service account with no rights."""
    kubectl("create", "serviceaccount", "runner", "--namespace", namespace)
    config = json.loads(kubectl("config", "view", "--raw", "--output=json"))
    token = kubectl("create", "token", "runner", "--namespace", namespace)
    config["users"].append({"name": "runner", "user": {"token": token}})
    config["contexts"].append({"name": "runner", "context": {**config["contexts"][0]["context"], "user": "runner"}})
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    return "target.context=runner"


def test_the_fix_for_missing_permissions_is_enough_to_run(namespace, as_runner, busybox_image, monkeypatch):
    monkeypatch.setenv("TOKEN", "t")
    target, gang = gang_in(namespace, as_runner, "secrets.T=env:TOKEN", argv=["echo", "hi"], image=busybox_image)
    (refusal,) = [each for each in target.check(gang) if each.level is Level.NEVER]
    assert "runner may not create jobs" in refusal.message
    subprocess.run(refusal.fix, shell=True, check=True)

    level, words = eventually(lambda: verdict(namespace, as_runner), lambda seen: seen[0] is not Level.NEVER)
    assert level is Level.WARNING
    assert "may not look" in words
    target.start(gang)
    when_all(HostState.ENDED, target, gang)
    assert read_on(target, gang, 0)[0] == ["hi"]
    assert target.remove_expired(0) == []
    target.stop(gang)
    assert not get("jobs,pods", namespace)


def test_an_account_that_may_not_renew_a_lease_is_warned_and_its_gang_keeps_the_long_deadline(namespace, as_runner):
    target, gang = gang_in(namespace, as_runner, "target.cpu=1m")

    def about_permissions():
        (finding,) = (each for each in target.check(gang) if each.subject == "permissions")
        return finding

    *others, role, binding = about_permissions().fix.split(" && ")
    assert "--verb patch" in role
    subprocess.run(" && ".join(others), shell=True, check=True)
    warning = eventually(about_permissions, lambda finding: finding.level is Level.WARNING)
    assert warning.fix.endswith(f"{role} && {binding}")

    target.start(gang)
    Lease(target, gang, length_s=900, clock=time.time).begin()
    assert get("jobs", namespace)[0]["spec"]["activeDeadlineSeconds"] == 6 * 3600 + 60
    target.stop(gang)


def test_the_published_rules_let_every_check_look(namespace, as_runner, put):
    install_crds()
    overrides = [as_runner, f"target.namespace={namespace}", "target.queue=gpus", "target.priority=p"]
    overrides += ["target.priority_class=p", "target.service_account=runner"]
    overrides += ["target.volumes=[{path: /a, claim: data}, {path: /b, bucket: data}]"]
    spec = load_spec("gke-a3-7b", overrides, site="")
    subjects = [{"kind": "ServiceAccount", "name": "runner", "namespace": namespace}]
    rbac = "rbac.authorization.k8s.io"
    for kind, scope in (("Role", "namespace"), ("ClusterRole", "cluster")):
        granted = [rule.to_rbac() for rule in rules(spec, spec.target) if rule.scope == scope]
        binding = {"subjects": subjects, "roleRef": {"apiGroup": rbac, "kind": kind, "name": namespace}}
        put(
            {"apiVersion": f"{rbac}/v1", "kind": kind, "metadata": {"name": namespace}, "rules": granted},
            {"apiVersion": f"{rbac}/v1", "kind": f"{kind}Binding", "metadata": {"name": namespace}, **binding},
        )
    put(*queues(), gpu_node("a", labels={f"{GKE}gke-accelerator": "nvidia-h100-80gb"}))
    target, gang = open_gang(spec.model_dump(mode="json"))
    findings = eventually(lambda: target.check(gang), lambda seen: not any("may not" in each.message for each in seen))
    assert Level.NEVER in {each.level for each in findings if each.subject == "nodes"}
