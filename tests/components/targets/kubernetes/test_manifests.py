"""Run with MESHMARK_UPDATE_GOLDEN=1 to rewrite the golden files."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

from components.core.errors import BadInputError
from components.spec.hardware.table import GPU_INTERFACES
from components.targets.base import MAX_NAME
from components.targets.kubernetes.gpudirect import FABRICS
from components.targets.kubernetes.manifests import template_of
from components.targets.kubernetes.pod import patched
from tests.cli import meshmark_json
from tests.components.targets.kubernetes.gangs import FAMILIES, manifests

GOLDEN = Path(__file__).parent / "golden"


def pod(family, *overrides, **options):
    return template_of(manifests(FAMILIES[family], *overrides, **options)[0])["spec"]


@pytest.mark.parametrize("family", FAMILIES)
def test_golden(family):
    path, items = GOLDEN / f"{family}.yaml", json.loads(json.dumps(manifests(FAMILIES[family])))
    if os.environ.get("MESHMARK_UPDATE_GOLDEN"):
        path.write_text(yaml.safe_dump_all(items, sort_keys=False, width=1000))
    assert items == list(yaml.safe_load_all(path.read_text()))
    assert "privileged" not in json.dumps(items)


@pytest.mark.parametrize("preset", ["gke-cpu-hello", "gke-a100-hello", "gke-a3-7b"])
def test_presets_plan_offline(preset):
    plan = meshmark_json("plan", preset, env={"KUBECONFIG": "/absent"})
    assert plan["manifests"][0]["kind"].lower() == plan["spec"]["target"]["kind"]


def test_manifests_need_no_client():
    script = (
        "import sys; from tests.components.targets.kubernetes.gangs import FAMILIES, manifests;"
        "manifests(FAMILIES['h100-tcpx']); assert not {'kubernetes', 'urllib3', 'google.auth'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[4], check=True)


def test_the_longest_names_fit_a_jobsets_limit():
    (jobset,) = manifests(
        FAMILIES["cpu-jobset"], "hardware.hosts=128", "hardware.slices=128", label="x" * (MAX_NAME - 2)
    )
    assert len(f"{jobset['metadata']['name']}-{jobset['spec']['replicatedJobs'][0]['name']}-127-127-abcde") <= 63


def test_a_secrets_value_is_never_in_a_manifest(monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "s3cret")
    assert "s3cret" not in json.dumps(manifests(FAMILIES["cpu-job"]))


@pytest.mark.parametrize(
    "override", ["hardware.devices_per_host=4", "target.gpudirect.enabled=false", "hardware.hosts=1"]
)
def test_gpudirect_is_only_for_several_whole_machines(override):
    assert "initContainers" in pod("h100-mega-tcpxo")
    assert "hostPath" not in json.dumps(pod("h100-mega-tcpxo", override))


def test_each_fabric_has_a_network_for_each_interface():
    assert {name: len(fabric.networks) for name, fabric in FABRICS.items()} == GPU_INTERFACES


def test_the_specs_variables_replace_the_fabrics():
    env = pod("h100-tcpx", env={"NCCL_ALGO": "Tree"})["containers"][0]["env"]
    assert [each["value"] for each in env if each["name"] == "NCCL_ALGO"] == ["Tree"]


def test_the_specs_variables_outlast_the_nodes_profile(tmp_path):
    profile = tmp_path / "profile.sh"
    profile.write_text("export NCCL_PROTO=theirs NCCL_OTHER=theirs\n")
    command = pod("h200-rdma", env={"NCCL_PROTO": "my $own"}, expires_at=time.time() + 3600)["containers"][0]["command"]
    command[2] = command[2].replace("$$", "$").replace(FABRICS["rdma"].profile, str(profile))
    program = ["sh", "-c", 'echo "$NCCL_PROTO, $NCCL_OTHER"; exit 5']
    env = {**os.environ, "NCCL_PROTO": "my $own"}
    with subprocess.Popen([*command, *program], env=env, stdout=subprocess.PIPE, start_new_session=True) as host:
        assert (host.communicate()[0], host.returncode) == (b"my $own, theirs\n", 5)
        os.killpg(host.pid, signal.SIGKILL)  # The expiry's timer, which would end with the container.


def test_a_patch_merges_by_name_adds_tolerations_and_removes_nulls():
    secret = {"name": "A", "valueFrom": {"secretKeyRef": {}}}
    base = {"containers": [{"name": "host", "args": ["a"], "env": [secret]}], "tolerations": [{"key": "a"}], "x": 1}
    patch = {
        "containers": [{"name": "host", "env": [{"name": "A", "value": "1"}]}, {"name": "other"}],
        "tolerations": [{"key": "b"}],
        "x": None,
    }
    assert patched(base, patch) == {
        "containers": [{"name": "host", "args": ["a"], "env": [{"name": "A", "value": "1"}]}, {"name": "other"}],
        "tolerations": [{"key": "a"}, {"key": "b"}],
    }
    assert base["containers"][0]["env"] == [secret]


@pytest.mark.parametrize(
    ("family", "overrides", "words"),
    [
        ("v4", ["hardware.slices=2"], "need target.kind jobset"),
        ("v5e-multislice", ["target.node_pool=one"], "needs its own"),
        ("v4", ["target.namespace=My_Team"], "lower-case letters"),
        ("v4", ["target.cluster=gke_p_z_c"], "set target.context"),
        ("v4", ["target.cluster=a", "target.context=b"], "Keep one"),
        ("v4", ["target.priority=high"], "needs target.queue"),
        ("v4", ["target.queued_provisioning=true"], "hardware.capacity=flex-start"),
        ("v4", ["target.memory=16GB"], "such as 4, 500m or 16Gi"),
        ("v4", ["target.labels.meshmark/run=x"], "sets itself"),
        ("v4", ["target.volumes=[{path: /a}]"], "either claim or bucket"),
        ("v4", ["target.volumes=[{path: /a, claim: a}, {path: /a/, claim: b}]"], "twice"),
        ("v4", ["target.patch.hostIPC=true"], "metadata and spec"),
        ("v4", ["target.patch.spec.restartPolicy=OnFailure"], "depends on"),
        ("v4", ["target.patch.spec.containers=[{image: x}]"], "with a name"),
        ("h100-tcpx", ["target.gpudirect.networks=[a, b]"], "has 2 names, but a3-highgpu-8g needs 4"),
        ("h100-tcpx", ["target.host_network=true"], "cannot be mixed"),
    ],
)
def test_a_spec_that_cannot_work_is_refused(family, overrides, words):
    with pytest.raises(BadInputError, match=words):
        manifests(FAMILIES[family], *overrides)
