"""A real Ray cluster in the test cluster's network: a head, and two slices of two nodes with pretend TPUs."""

import itertools
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import requests

from tests.cluster.objects import eventually

_BIN = Path(sys.executable).parent
_TOKEN_VARIABLE = "TEST_RAY_TOKEN"
NODES = [("a", 1), ("a", 0), ("b", 0), ("b", 1)]  # The slice, and the worker's number in it.


class RayCluster:
    def __init__(self, ip):
        self.ip, self.token = ip, secrets.token_hex(16)
        self.address = f"http://{ip}:8265"
        self.overrides = ("target.kind=ray", f"target.address={self.address}", f"target.token=env:{_TOKEN_VARIABLE}")
        self._folder = Path(tempfile.mkdtemp(prefix="ray"))  # Short, since it holds sockets.
        self._ports = itertools.count(21000)  # Below those that the kernel hands out.
        self._port = next(self._ports)
        self._processes = {}

    def __enter__(self):
        os.environ[_TOKEN_VARIABLE] = self.token
        # Without this file, the head asks three clouds' metadata servers where it is, even with statistics off.
        (self._folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        try:
            head = ["--head", f"--port={self._port}", f"--dashboard-host={self.ip}", f"--temp-dir={self._folder}"]
            self._start("head", [*head, "--num-cpus=0", "--disable-usage-stats"], {})
            for node in NODES:
                self.add(*node)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in list(self._processes):
            self.kill(name)
        shutil.rmtree(self._folder, ignore_errors=True)
        del os.environ[_TOKEN_VARIABLE]

    def add(self, name, number):
        # Ray would ask a metadata server for any of these that is missing.
        told = {
            "TPU_NAME": name,
            "TPU_WORKER_ID": str(number),
            "TPU_ACCELERATOR_TYPE": "v4-16",
            "TPU_TOPOLOGY": "2x2x2",
        }
        words = [f"--address={self.ip}:{self._port}", "--num-cpus=1", '--resources={"TPU": 4}']
        self._start((name, number), words, told)

    def give_notice(self, node):
        """What a kubelet does to a pod whose machine shuts down."""
        self._processes[node].terminate()

    def kill(self, node):
        """Ends all of a node's processes at once, as a power cut would."""
        process = self._processes.pop(node)
        with suppress(psutil.NoSuchProcess):
            for each in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        process.wait()

    def listed(self, kind):
        """From Ray's state API: nodes, actors or placement_groups."""
        return self.get(f"/api/v0/{kind}?limit=10000")["data"]["result"]["result"]

    def get(self, path):
        reply = requests.get(self.address + path, headers={"Authorization": f"Bearer {self.token}"}, timeout=60)
        reply.raise_for_status()
        return reply.json()

    def leftovers(self):
        actors = [each for each in self.listed("actors") if each["state"] != "DEAD"]
        groups = [each for each in self.listed("placement_groups") if each["state"] != "REMOVED"]
        return [*actors, *groups, *(job for job in self.get("/api/jobs/") if job["submission_id"])]

    def _start(self, node, words, env):
        common = {
            "PATH": f"{_BIN}:/usr/bin:/bin",
            "HOME": str(self._folder),
            "NO_GCE_CHECK": "true",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": self.token,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "nowhere",  # Ray would still report that statistics are off.
            "RAY_memory_monitor_refresh_ms": "0",
            "RAY_agent_register_timeout_ms": "300000",
            "RAY_raylet_start_wait_time_s": "300",
            "RAY_worker_register_timeout_seconds": "300",
            "RAY_enable_worker_prestart": "0",
            "RAY_DASHBOARD_STARTUP_TIMEOUT_S": "300",
            "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT": "300",
        }
        node_id, listen_port = secrets.token_hex(28), next(self._ports)
        agents = ("dashboard-agent-grpc", "runtime-env-agent", "metrics-export")
        words = [*words, *(f"--{agent}-port={next(self._ports)}" for agent in agents)]
        words += [f"--dashboard-agent-listen-port={listen_port}"]
        words += ["--min-worker-port=0", "--max-worker-port=0", "--object-store-memory=80000000"]
        with (self._folder / "start.log").open("ab") as log:
            self._processes[node] = subprocess.Popen(
                [_BIN / "ray", "start", "--block", f"--node-ip-address={self.ip}", *words],
                env=common | env | {"RAY_OVERRIDE_NODE_ID_FOR_TESTING": node_id},
                cwd=self._folder,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        # A raylet crashes unless its agents have their ports within 15 s, which a busy machine misses. So all are
        # given, and the one that the raylet waits for even then is announced here.
        session = self._folder / "session_latest"
        eventually(session.exists, timeout_s=300)
        (session / f"dashboard_agent_listen_port_{node_id}").write_text(str(listen_port))
        self._await_node(node_id)  # Nodes that started together would choose the same sockets.

    def _await_node(self, node_id):
        def alive():
            time.sleep(1)
            if any(each.poll() is not None for each in self._processes.values()):
                logs = [*self._folder.glob("session_latest/logs/raylet*.err"), self._folder / "start.log"]
                raise AssertionError("\n".join(log.read_text()[:3000] for log in logs))
            with suppress(requests.RequestException):
                return any((node["node_id"], node["state"]) == (node_id, "ALIVE") for node in self.listed("nodes"))

        eventually(alive, timeout_s=400)
