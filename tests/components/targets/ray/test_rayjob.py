import json

import pytest

from components.errors import BadInputError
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


def test_a_long_name_leaves_room_for_the_tpu_webhooks_host_names():
    assert len(rayjob(f"name={'long' * 50}")["metadata"]["name"]) <= 35


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("target.address=ray://head:10001", "URL of Ray's dashboard"),
        ("target.address=http://head:port", "target.address"),
        ("target.address=http://me:s3cret@head", "target.token"),
        ("target.runtime_env.env_vars.A=b", "under `env`"),
        ("target.head_patch.hostIPC=true", "target.head_patch.hostIPC"),
    ],
)
def test_a_spec_that_cannot_work_is_refused(override, words):
    with pytest.raises(BadInputError, match=words) as refusal:
        rayjob(override)
    assert "s3cret" not in str(refusal.value)
