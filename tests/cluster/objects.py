"""Putting the test cluster into a state, and watching gangs in it."""

import json
import os
import time
from functools import cache
from pathlib import Path

import pytest

from components.core.logs import ENVIRONMENT_PREFIX
from components.targets.base import HostState
from tests.cluster.tools import kubectl


def create(*items):
    kubectl("create", "--filename=-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))


def get(kinds, namespace, *words):
    return json.loads(kubectl("get", kinds, "--namespace", namespace, "--output=json", *words))["items"]


def patch(kind, name, namespace, change, *words):
    kubectl("patch", kind, name, "--namespace", namespace, "--type=merge", "--patch", json.dumps(change), *words)


def evict(pod, namespace):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    path = f"/api/v1/namespaces/{namespace}/pods/{pod}/eviction"
    kubectl("create", "--raw", path, "--filename=-", stdin=json.dumps(eviction))


def pod_of(namespace, host, *labels):
    selector = ",".join([f"batch.kubernetes.io/job-completion-index={host}", *labels])
    (pod,) = get("pods", namespace, "--selector", selector)
    return pod["metadata"]["name"]


def leftovers(namespace):
    found = get("jobs,pods,services,secrets,endpointslices", namespace)
    return [f"{item['kind']} {item['metadata']['name']}" for item in found]


def eventually(look, holds=bool, timeout_s=90):
    deadline = time.monotonic() + timeout_s
    while not holds(seen := look()):
        assert time.monotonic() < deadline, seen
        time.sleep(0.25)
    return seen


def when_all(state: HostState, target, gang):
    return eventually(
        lambda: target.observe(gang), lambda seen: seen.hosts and all(host.state is state for host in seen.hosts)
    )


def read_on(target, gang, host, cursor=""):
    """All that the program has printed for now, and the cursor after it."""
    text = []
    while True:
        lines, cursor = target.read_log(gang, host, cursor)
        if not lines:
            return text, cursor
        text += [line.text for line in lines if not line.text.startswith(ENVIRONMENT_PREFIX)]


@cache
def install_crds():
    """JobSet's and Kueue's own definitions. Their controllers do not run."""
    folder = Path(os.environ.get("MESHMARK_SCHEMAS", ""), "crds")
    files = [*folder.glob("jobset.*.yaml"), *folder.glob("kueue.*.yaml")]
    if not files:
        pytest.skip(
            "Set MESHMARK_SCHEMAS to a folder whose crds/ holds the files of config/components/crd/bases in "
            "kubernetes-sigs/jobset and kubernetes-sigs/kueue on GitHub."
        )
    flags = [f"--filename={file}" for file in files]
    kubectl("apply", "--server-side", *flags)
    kubectl("wait", "--for=condition=Established", *flags)
