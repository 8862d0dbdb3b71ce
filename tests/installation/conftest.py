"""Tests of a real installation, which KUBECONFIG and KF_PIPELINES_ENDPOINT name. docs/testing.md says how to run them.

Each worker has a namespace and a folder of results of its own, and removes the namespace afterwards.
"""

import fcntl
import os
import shlex
import uuid
from contextlib import chdir, contextmanager
from pathlib import Path

import pytest

from tests.cli import meshmark_json
from tests.cluster.objects import eventually, get
from tests.cluster.tools import kubectl
from tests.installation.backend import Backend


@pytest.fixture(scope="session")
def setup_words():
    if "MESHMARK_TEST_SETUP" not in os.environ:
        pytest.fail("Set MESHMARK_TEST_SETUP to the words that you give `meshmark setup`. See docs/testing.md.")
    return shlex.split(os.environ["MESHMARK_TEST_SETUP"])


@pytest.fixture(scope="session")
def one_at_a_time(tmp_path_factory):
    """For builds, so that the workers after the first find the image in the registry."""

    @contextmanager
    def lock():
        with (tmp_path_factory.getbasetemp().parent / "build.lock").open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

    return lock


@pytest.fixture(scope="session")
def image_of(setup_words, one_at_a_time, tmp_path_factory):
    """Builds a spec's image, and gives the overrides that name it."""
    words = [word for word in setup_words if word.startswith("image.")]

    def build(*spec):
        with one_at_a_time(), chdir(tmp_path_factory.mktemp("build")):
            built = meshmark_json("build", *spec, *words, timeout=1500)
        return [f"image.ref={built['ref']}", *(word for word in words if word.startswith("image.registry="))]

    return build


@pytest.fixture(scope="session")
def hosts_namespace():
    name = f"meshmark-test-{uuid.uuid4().hex[:8]}"
    kubectl("create", "namespace", name)
    yield name
    kubectl("delete", "namespace", name, "--wait=false")


@pytest.fixture
def nothing_left(hosts_namespace):
    """Checks that the hosts' namespace is empty, but for what setup made."""
    served = kubectl("api-resources", "--output=name").split()
    kinds = ["jobs", "pods", "services", "secrets", "endpointslices"]
    kinds += {"jobsets.jobset.x-k8s.io", "workloads.kueue.x-k8s.io", "rayjobs.ray.io", "rayclusters.ray.io"} & {*served}

    def left():
        found = get(",".join(kinds), hosts_namespace)
        return {f"{item['kind']} {item['metadata']['name']}" for item in found} - {"Secret meshmark-s3"}

    return lambda: eventually(left, lambda names: not names, timeout_s=60) == set()


@pytest.fixture(scope="session")
def kfp_site(setup_words, hosts_namespace, one_at_a_time, tmp_path_factory):
    """The site file after step 2 of docs/kfp.md."""
    if "KF_PIPELINES_ENDPOINT" not in os.environ:
        pytest.fail("Set KF_PIPELINES_ENDPOINT to the address of KFP's console. See docs/testing.md.")
    words = [f"{word}/{hosts_namespace}" if word.startswith("results=") else word for word in setup_words]
    words += [f"target.namespace={hosts_namespace}", "--endpoint", os.environ["KF_PIPELINES_ENDPOINT"], "--apply"]
    folder = tmp_path_factory.mktemp("site")
    with one_at_a_time(), chdir(folder):
        site = meshmark_json("setup", "gke-cpu-hello", *words, timeout=1500)["site"]
    yield site
    with chdir(folder):
        meshmark_json("setup", "gke-cpu-hello", *words, "--teardown", "--all")


@pytest.fixture
def backend(kfp_site, nothing_left):
    Path("meshmark.yaml").write_text(kfp_site)
    with Backend(os.environ["KF_PIPELINES_ENDPOINT"]) as found:
        yield found
    assert nothing_left()
