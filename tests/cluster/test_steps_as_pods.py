"""From `meshmark setup` to a passed run, with every step a pod that has only what setup gave it."""

import os
import subprocess
import uuid
from pathlib import Path

import pytest

from tests.cli import meshmark, meshmark_json
from tests.cluster.objects import leftovers
from tests.cluster.step_pods import Pods
from tests.cluster.tools import kubectl
from tests.standins.buckets import S3_KEY, seaweedfs
from tests.standins.kfp import Kfp

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(1800)]


@pytest.mark.usefixtures("steps_image", "trainer_image")  # So that setup finds the builds that other tests share.
def test_setup_is_all_that_a_kfp_installation_needs(namespace, registry, base_image, image_overrides, monkeypatch):
    kubectl("create", "serviceaccount", "pipeline-runner", "--namespace", namespace)
    hosts, steps = f"hosts-{uuid.uuid4().hex[:8]}", Pods(namespace, "pipeline-runner")
    with seaweedfs(registry.partition(":")[0]) as s3, Kfp() as kfp:
        kfp.containers = lambda: steps
        for name, value in s3.items():
            monkeypatch.setenv(name, value)
        setup = ("setup", "gke-cpu-hello", "results=s3://results/team", f"target.namespace={hosts}", *image_overrides)
        setup += ("--endpoint", kfp.url, "--kfp-namespace", namespace, "--steps-base", base_image)
        setup += ("--s3-endpoint", s3["AWS_ENDPOINT_URL"], "--apply")
        site = meshmark_json(*setup, timeout=1200)["site"]

        # The user's own rights on the cluster play no part from here on.
        result = meshmark_json("run", "gke-cpu-hello", "--engine=kfp", env={"KUBECONFIG": os.devnull}, timeout=900)

        assert (result["outcome"], result["metrics"]["psum"], result["notes"]) == ("passed", 4, [])
        assert kfp.last.wait() == "SUCCEEDED"
        assert meshmark("logs", "latest", "--host=1").stdout
    ran = sorted(name for name, _, _ in kfp.last.steps)
    assert ran == sorted(["build-image", "check-ready", "evaluate", "gate", "clean-up", *["train-host"] * 2])
    assert all(pod["spec"]["containers"][0]["image"] in site for pod in steps.ended)
    assert all("projected" in volume for pod in steps.ended for volume in pod["spec"]["volumes"])  # The API's token.
    assert S3_KEY["AWS_SECRET_ACCESS_KEY"] not in f"{steps.ended} {kfp.last.log} {result} {site}"
    assert leftovers(hosts) == ["Secret meshmark-s3"]

    def may(*words):
        who = f"--as=system:serviceaccount:{namespace}:pipeline-runner"
        return subprocess.run(["kubectl", "auth", "can-i", "--quiet", who, *words], check=False).returncode == 0

    assert may("create", "jobs", f"--namespace={hosts}")
    assert not may("create", "jobs", "--namespace=default")
    assert not may("list", "secrets", f"--namespace={hosts}")
    meshmark_json(*setup, "--teardown", "--all")
    assert not may("create", "jobs", f"--namespace={hosts}")
    assert not may("list", "nodes")
    assert Path("meshmark.yaml").read_text() == site
    kubectl("delete", "namespace", hosts, "--wait=false")
