"""A user's JAX program in pods: with the Kubernetes client in its image, and with a host that comes late."""

import json
import time
from contextlib import chdir
from pathlib import Path

import pytest

from components.run.gangs import make_gang
from components.spec.load import load_spec
from components.targets.base import HostState
from components.targets.registry import open_target
from tests.cli import meshmark_json
from tests.cluster.objects import eventually, get, patch, pod_of, read_on

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(1200)]

TIMEOUT_S = 30
PROGRAM = """
import os, sys, jax, kubernetes
hosts, host = int(os.environ["JAX_NUM_PROCESSES"]), int(os.environ["JAX_PROCESS_ID"])
jax.distributed.initialize(os.environ["JAX_COORDINATOR_ADDRESS"], hosts, host, initialization_timeout=int(sys.argv[1]))
print("joined", os.path.exists("/var/run/secrets/kubernetes.io/serviceaccount/token"))
"""
DOCKERFILE = """
FROM {base}
USER root
ARG PIP_FIND_LINKS
ARG PIP_NO_INDEX
ARG PIP_TRUSTED_HOST
RUN python3 -m pip install --break-system-packages kubernetes
"""


@pytest.fixture(scope="module")
def image(trainer_image, builder_overrides, tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("source")):
        Path("Dockerfile").write_text(DOCKERFILE.format(base=trainer_image))
        return meshmark_json("build", "image.source=.", *builder_overrides, timeout=900)["ref"]


@pytest.fixture
def start(namespace, image):
    started = []

    def start(timeout_s, **target):
        document = {
            "hardware": {"hosts": 2},
            "target": {"kind": "job", "namespace": namespace, **target},
            "workload": {"kind": "command", "command": ["python3", "-c", PROGRAM, str(timeout_s)]},
        }
        spec = load_spec(json.dumps(document), site="")
        gang = make_gang(spec, run_id=namespace, attempt=0, image=image, expires_at=time.time() + 3600)
        started.append((open_target(spec), gang))
        started[-1][0].start(gang)
        return started[-1]

    yield start
    for target, gang in started:
        target.stop(gang)


def assert_both_join(target, gang):
    def states():
        return [host.state for host in target.observe(gang).hosts]

    eventually(states, lambda seen: seen == [HostState.ENDED] * 2, timeout_s=300)
    logs = [read_on(target, gang, host)[0] for host in (0, 1)]
    assert [host.exit_code for host in target.observe(gang).hosts] == [0, 0], logs
    assert ["joined False" in log for log in logs] == [True, True], logs


def test_jax_with_the_kubernetes_client_starts_in_pods_that_have_no_token(start):
    assert_both_join(*start(300))


def test_a_gang_starts_although_its_last_host_comes_after_the_programs_own_time_out(start, namespace):
    target, gang = start(TIMEOUT_S, patch={"spec": {"schedulingGates": [{"name": "example.com/late"}]}})
    eventually(lambda: len(get("pods", namespace)) == 2)
    patch("pod", pod_of(namespace, 0), namespace, {"spec": {"schedulingGates": None}})
    eventually(lambda: target.observe(gang).hosts[0].state is HostState.RUNNING, timeout_s=300)
    time.sleep(TIMEOUT_S + 10)
    assert [host.state for host in target.observe(gang).hosts] == [HostState.RUNNING, HostState.PENDING]

    patch("pod", pod_of(namespace, 1), namespace, {"spec": {"schedulingGates": None}})

    assert_both_join(target, gang)
