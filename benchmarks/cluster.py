"""On the test cluster: readiness over 1,000 nodes (within 5 s), and the API calls of an iteration (constant)."""

import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

from benchmarks._command import MESHMARK
from components.connect.kubernetes import connect
from components.core.blobs.store import open_blobs
from components.core.clients.kubernetes.api import THREADS, Api
from components.core.clients.kubernetes.objects import NODES, PODS, Object
from components.run.supervisor import Supervisor
from components.spec.load import load_spec
from components.store.run import Run
from components.targets.base import HostState
from components.targets.registry import open_target

_NODES = 1000
_READINESS_TARGET_S = 5.0
_ROUNDS = 5
_GANGS = (2, 8, 32)
_LOOKS = 10
_GPU = "nvidia.com/gpu"


def _calls_per_look(hosts: int, folder: str) -> float:
    """Of a real iteration that follows host 0, while every host runs and prints."""
    patch = f"target.patch.spec.containers=[{{name: host, image: '{os.environ['MESHMARK_TEST_REGISTRY']}/busybox:1'}}]"
    command = ["workload.kind=command", "workload.command=while :; do echo working; sleep 1; done"]
    spec = load_spec("gke-cpu-hello", [f"hardware.hosts={hosts}", f"results={folder}", patch, *command], site="")
    run = Run(open_blobs(spec.results), f"hosts-{hosts}")
    run.open(spec)
    target = open_target(spec)
    iteration = Supervisor(run, [0], target=target)
    try:
        with mock.patch.object(target, "start", wraps=target.start) as start:
            iteration.launch()
        deadline = time.monotonic() + 120
        while any(host.state is not HostState.RUNNING for host in target.observe(start.call_args.args[0]).hosts):
            if time.monotonic() > deadline:
                sys.exit(f"The {hosts} hosts did not start.")
            time.sleep(1)
        with mock.patch.object(Api, "open", autospec=True, side_effect=Api.open) as calls:
            for _ in range(_LOOKS):
                time.sleep(1.1)
                if end := iteration.reconcile():
                    sys.exit(f"The gang ended: {end.reason}")
    finally:
        iteration.abandon()
    return calls.call_count / _LOOKS


def _node(number: int) -> Object:
    """With as many labels and images as a GKE node reports."""
    labels = {f"example.com/label-{index}": "some-value" for index in range(30)}
    offered = {"cpu": "96", "memory": "600Gi", "pods": "110", _GPU: "8"}
    images = [{"names": [f"example.com/image-{index}@sha256:{'0' * 64}"], "sizeBytes": 1 << 30} for index in range(25)]
    ready = [{"type": "Ready", "status": "True"}]
    return {
        "metadata": {
            "name": f"gpu-{number}",
            "labels": labels | {"cloud.google.com/gke-accelerator": "nvidia-tesla-a100"},
        },
        "status": {"capacity": offered, "allocatable": offered, "conditions": ready, "images": images},
    }


def _pod(number: int, name: str, limits: dict[str, str]) -> Object:
    container = {"name": "main", "image": "example.com/i:1", "resources": {"limits": limits}}
    spec = {"nodeName": f"gpu-{number}", "containers": [container], "tolerations": [{"operator": "Exists"}]}
    return {"metadata": {"name": f"{name}-{number}"}, "spec": spec}


def _fill_cluster() -> int:
    """Every node gets three agents, and every other node a pod that holds one GPU. Returns the number of pods."""
    spec = load_spec("gke-cpu-hello", site="")
    assert spec.target.pods
    api = connect(spec, spec.target.pods)
    pods = [_pod(number, f"agent{agent}", {"cpu": "100m"}) for number in range(_NODES) for agent in range(3)]
    pods += [_pod(number, "other", {_GPU: "1"}) for number in range(0, _NODES, 2)]
    with ThreadPoolExecutor(THREADS) as threads:
        list(threads.map(lambda number: api.create(NODES.path(), _node(number)), range(_NODES)))
        list(threads.map(lambda pod: api.create(PODS.path("default"), pod), pods))
    # A new node is tainted until a controller has seen that it is ready.
    while any(node["spec"].get("taints") for node in api.items(NODES.path())):
        time.sleep(3)
    return len(pods)


def _seconds(argv: list[str], folder: str, expected: str) -> float:
    began = time.perf_counter()
    done = subprocess.run(argv, cwd=folder, capture_output=True, text=True)
    took = time.perf_counter() - began
    if expected not in done.stdout:
        sys.exit(f"{argv[0]} did not say {expected!r}:\n{done.stdout[-2000:]}{done.stderr}")
    return took


def _readiness_s(folder: str) -> float:
    pods = _fill_cluster()
    # One host too many, so that the check must account for every node and pod.
    check = [MESHMARK, "check", "gke-cpu-hello", "--json"]
    check += ["hardware={accelerator: a2-highgpu-8g, hosts: 501, devices_per_host: 8}"]
    check += [f"image.ref=example.com/i@sha256:{'0' * 64}"]
    listing = ["kubectl", "get", "nodes,pods", "--all-namespaces", "--output=json"]
    rounds = [
        (_seconds(check, folder, "room for 500 on the 1000 matching"), _seconds(listing, folder, "gpu-999"))
        for _ in range(_ROUNDS)
    ]
    check_s, listing_s = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"meshmark check over {_NODES:,} nodes and {pods:,} pods: {check_s:.2f} s (median of {_ROUNDS}; the target is "
        f"{_READINESS_TARGET_S:g} s), {check_s / listing_s:.2f} of the time that kubectl takes to list them"
    )
    return float(check_s)


def _in_own_cluster(folder: str) -> int:
    """Not the tests' cluster, since it is left full of nodes."""
    runner = Path(__file__).parents[1] / "tests" / "cluster" / "run"
    argv = [str(runner), sys.executable, "-m", "benchmarks.cluster", "--inside"]
    with subprocess.Popen(argv, env=os.environ | {"CLUSTER_DIR": folder}, start_new_session=True) as process:
        # The runner takes the cluster down by what it has noted in the folder, so the folder must outlive it.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: os.killpg(process.pid, signal.SIGTERM))
        return process.wait()


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        if "--inside" not in sys.argv:
            return _in_own_cluster(folder)
        calls = [_calls_per_look(hosts, folder) for hosts in _GANGS]
        counts = ", ".join(f"{count:g} with {hosts} hosts" for hosts, count in zip(_GANGS, calls, strict=True))
        print(f"API calls for each look of an iteration that follows one host: {counts}", flush=True)
        # A line that arrives in the middle of a look costs one more read, whatever the size of the gang.
        grows = max(calls) - calls[0] >= 1
        return _readiness_s(folder) > _READINESS_TARGET_S or grows


if __name__ == "__main__":
    sys.exit(main())
