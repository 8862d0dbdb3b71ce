import json
import time
from types import SimpleNamespace

import pytest

from components.core.errors import BadInputError
from components.targets.base import FailureReason
from components.targets.ray import kuberay
from tests.components.targets.gangs import gang_of
from tests.components.targets.ray.shapes import SHAPES


def rayjob(*overrides):
    reopen, gang = gang_of("ray-tpu-v4", "image.ref=example.com/i:1", *overrides)
    return reopen().manifests(gang)[0]


@pytest.mark.parametrize(
    ("shape", "replicas", "hosts_each", "limits"),
    [
        ("single-host", 1, 1, {"google.com/tpu": "4"}),
        ("multi-host", 1, 4, {"google.com/tpu": "4"}),
        ("multi-slice", 3, 4, {"google.com/tpu": "4"}),
        ("gpu", 2, 1, {"nvidia.com/gpu": "8"}),
        ("cpu", 3, 1, None),
    ],
)
def test_workers_match_the_hardware_and_the_cluster_shuts_down(shape, replicas, hosts_each, limits):
    spec = rayjob(*SHAPES[shape])["spec"]
    (group,) = spec["rayClusterSpec"]["workerGroupSpecs"]
    container = group["template"]["spec"]["containers"][0]

    assert [group[key] for key in ("replicas", "minReplicas", "maxReplicas")] == [replicas] * 3
    assert (group["numOfHosts"], container["resources"].get("limits")) == (hosts_each, limits)
    assert ({"name": "MEGASCALE_NUM_SLICES", "value": "3"} in container["env"]) == (shape == "multi-slice")
    assert (spec["shutdownAfterJobFinishes"], spec["ttlSecondsAfterFinished"], spec["backoffLimit"]) == (True, 600, 0)
    head = json.dumps(spec["rayClusterSpec"]["headGroupSpec"])
    assert not any(word in head for word in ("google.com", "nvidia.com"))


def test_workers_offer_all_that_a_host_reserves():
    cluster = rayjob("target.cpu=4", "target.resources={CPU: 31.5, memory: 8e9, ssd: 1}")["spec"]["rayClusterSpec"]

    offered = cluster["workerGroupSpecs"][0]["rayStartParams"]

    assert offered == {"num-cpus": "32", "memory": "8000000000", "resources": """'{"TPU":4,"ssd":1.0}'"""}


def test_a_pull_that_times_out_long_after_it_began_gets_time_to_pass(monkeypatch):
    reopen, gang = gang_of("ray-tpu-v4", "image.ref=example.com/i:1")
    target, long_ago = reopen(), "2020-01-01T00:00:00Z"
    top = {"metadata": {"creationTimestamp": long_ago}, "spec": {}, "status": {"rayClusterName": "c"}}
    waiting = {"waiting": {"reason": "ErrImagePull", "message": "i/o timeout"}}
    pod = {
        "metadata": {"name": "worker", "uid": "1", "labels": {"ray.io/cluster": "c"}},
        "spec": {"nodeName": "node", "containers": [{"name": "host", "image": gang.image}]},
        "status": {
            "startTime": long_ago,
            "containerStatuses": [{"name": "host", "image": gang.image, "state": waiting}],
        },
    }
    target._api = SimpleNamespace(get=lambda path: top, items=lambda path, **query: [pod])

    assert target.observe(gang).hosts[0].failure is None
    monkeypatch.setattr(kuberay, "time", SimpleNamespace(time=lambda: time.time() + 600))
    assert target.observe(gang).hosts[0].failure is FailureReason.CANNOT_START


def test_a_long_name_leaves_room_for_the_tpu_webhooks_host_names():
    assert len(rayjob(f"name={'long' * 50}")["metadata"]["name"]) <= 35


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("target.address=ray://head:10001", "URL of Ray's dashboard"),
        ("target.address=http://head:port", "target.address"),
        ("target.address=http://me:s3cret@head", "target.token"),
        ("target.address=http://head/?token=s3cret", "target.token"),
        ("target.runtime_env.env_vars.A=b", "under `env`"),
        ("target.head_patch.hostIPC=true", "target.head_patch.hostIPC"),
    ],
)
def test_a_spec_that_cannot_work_is_refused(override, words):
    with pytest.raises(BadInputError, match=words) as refusal:
        rayjob(override)
    assert "s3cret" not in str(refusal.value)
