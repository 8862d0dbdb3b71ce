"""RayJobs on a real API server with KubeRay's own CRD. The test plays the operator.

Its pods are records that no kubelet runs. The head's has the address of the real Ray cluster, which runs the job.
"""

import json
import os
from pathlib import Path

import pytest
import requests

from components.core.readiness import Level
from components.targets.base import FailureReason, GangState, HostState
from tests.cluster.objects import create, eventually, get, patch, read_on, when_all
from tests.cluster.tools import kubectl
from tests.components.targets.gangs import gang_of
from tests.components.targets.ray.shapes import SHAPES

pytestmark = pytest.mark.cluster

STAMP = "2026-01-01T00:00:00Z"
RUNNING = {"running": {"startedAt": STAMP}}


@pytest.fixture(scope="module", autouse=True)
def _crd(cluster):
    file = Path(os.environ.get("MESHMARK_SCHEMAS", ""), "crds", "ray.io_rayjobs.yaml")
    if not file.exists():
        pytest.skip("Set MESHMARK_SCHEMAS to a folder whose crds/ holds ray.io_rayjobs.yaml from ray-project/kuberay.")
    kubectl("apply", "--server-side", f"--filename={file}")
    # `kubectl wait` fails on a definition that has no conditions yet.
    eventually(lambda: kubectl("get", "crd/rayjobs.ray.io", "--output=json"), lambda text: '"Established"' in text)
    kubectl("wait", "--for=condition=Established", "crd/rayjobs.ray.io")


class Operator:
    def __init__(self, namespace, name):
        self.namespace, self.name, self.cluster = namespace, name, f"{name}-abcde"

    @property
    def spec(self):
        return get("rayjobs", self.namespace)[0]["spec"]

    def report(self, stage, **fields):
        status = {"jobDeploymentStatus": stage, "rayClusterName": self.cluster, "startTime": STAMP, **fields}
        patch("rayjob", self.name, self.namespace, {"status": status}, "--subresource=status")

    def add_pod(self, role, state, ip=None):
        cluster = self.spec["rayClusterSpec"]
        template = (cluster["headGroupSpec"] if role == "head" else cluster["workerGroupSpecs"][0])["template"]
        labels = template["metadata"]["labels"] | {"ray.io/cluster": self.cluster, "ray.io/node-type": role}
        metadata = {"name": role, "namespace": self.namespace, "labels": labels}
        create(
            {
                "apiVersion": "v1",
                "kind": "Pod",
                "metadata": metadata,
                "spec": template["spec"] | {"schedulerName": "none"},
            }
        )
        self.move_pod(role, state, **({"podIP": ip, "podIPs": [{"ip": ip}]} if ip else {}))

    def move_pod(self, role, state, **fields):
        container = {"name": "host", "state": state, "image": "i", "imageID": "", "ready": True, "restartCount": 0}
        status = {"phase": "Running", "containerStatuses": [container], **fields}
        patch("pod", role, self.namespace, {"status": status}, "--subresource=status")

    def submit(self, ray):
        kubectl(
            "create", "secret", "generic", self.cluster, f"--from-literal=auth_token={ray.token}", "-n", self.namespace
        )
        spec = self.spec
        body = {key: spec[key] for key in ("entrypoint", "metadata")}
        body |= {"submission_id": spec["jobId"], "runtime_env": json.loads(spec["runtimeEnvYAML"])}
        headers = {"Authorization": f"Bearer {ray.token}"}
        requests.post(f"{ray.address}/api/jobs/", json=body, headers=headers, timeout=120).raise_for_status()
        self.report("Running")


@pytest.fixture
def launch(namespace, busybox_image):
    started = []

    def start(script="true", *overrides):
        words = [f"target.namespace={namespace}", f"image.ref={busybox_image}", f"workload.command={script}"]
        reopen, gang = gang_of(
            "{hardware: {hosts: 2}, target: {kind: ray}, workload: {kind: command}}", *words, *overrides
        )
        started.append((target := reopen(), gang))
        target.start(gang)
        reopen().start(gang)
        return target, gang, Operator(namespace, gang.name)

    yield start
    for target, gang in started:
        target.stop(gang)
        assert target.observe(gang).state is GangState.ABSENT
    assert get("rayjobs,pods", namespace) == []


@pytest.mark.parametrize("shape", SHAPES)
def test_the_api_server_takes_the_rayjob_and_its_pods_with_strict_validation(namespace, shape):
    reopen, gang = gang_of("ray-tpu-v4", f"target.namespace={namespace}", "image.ref=example.com/i:1", *SHAPES[shape])
    (rayjob,) = reopen().manifests(gang)
    cluster = rayjob["spec"]["rayClusterSpec"]
    pods = [
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": "p", "namespace": namespace},
            "spec": each["template"]["spec"],
        }
        for each in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"])
    ]
    items = json.dumps({"apiVersion": "v1", "kind": "List", "items": [rayjob, *pods]})

    created = kubectl("create", "--dry-run=server", "--validate=strict", "--output=name", "--filename=-", stdin=items)

    assert created.split() == [f"rayjob.ray.io/{gang.name}", "pod/p", "pod/p"]


def test_status_and_logs_come_through_the_api_server_with_the_clusters_token(launch, ray_cluster):
    target, gang, operator = launch('echo "I am $JAX_PROCESS_ID"; exit $((3 * JAX_PROCESS_ID))')
    assert [each for each in target.check(gang) if each.level in (Level.NEVER, Level.NOT_YET)] == []
    assert "no KubeRay operator" in target.observe(gang).detail
    operator.report("Initializing")
    operator.add_pod("head", RUNNING, ray_cluster.ip)
    operator.add_pod("worker", RUNNING)
    assert [host.state for host in target.observe(gang).hosts] == [HostState.STARTING, HostState.PENDING]

    operator.submit(ray_cluster)
    try:
        assert [host.exit_code for host in when_all(HostState.ENDED, target, gang).hosts] == [0, 3]
        assert [read_on(target, gang, host)[0] for host in range(2)] == [["I am 0"], ["I am 1"]]
    finally:
        gang_of("hello", *ray_cluster.overrides)[0]().stop(gang)

    kubectl("delete", "pod", "head", "--namespace", operator.namespace)
    assert {host.failure for host in target.observe(gang).hosts} == {FailureReason.LOST}


def test_a_rayjob_that_the_operator_refuses_cannot_start(launch):
    target, gang, operator = launch()
    operator.report("ValidationFailed", reason="ValidationFailed", message="authOptions needs a later Ray")
    host = target.observe(gang).hosts[0]
    assert (host.failure, "authOptions needs a later Ray" in host.detail) == (FailureReason.CANNOT_START, True)


def test_an_image_without_ray_is_refused_by_the_heads_own_container(launch):
    target, gang, operator = launch()
    operator.report("Initializing")
    template = operator.spec["rayClusterSpec"]["headGroupSpec"]["template"]
    template["metadata"] |= {"name": "head", "namespace": operator.namespace}
    template["metadata"]["labels"] |= {"ray.io/cluster": operator.cluster, "ray.io/node-type": "head"}
    template["spec"]["containers"][0] |= {"resources": {}, "args": ["sh"]}  # This image has no bash either.
    create({"apiVersion": "v1", "kind": "Pod", **template})

    host = eventually(lambda: target.observe(gang).hosts[0], lambda seen: seen.failure)

    assert (host.failure, "the image has no Ray" in host.detail) == (FailureReason.CANNOT_START, True)


def test_a_queued_rayjob_waits_and_is_removed_once_it_has_expired(launch):
    target, gang, _ = launch("true", "target.queue=tpus")
    assert target.observe(gang).state is GangState.QUEUED
    assert target.remove_expired(gang.expires_at + 1) == [gang.name]
