"""The Ray actor that runs one host's program, and keeps its output until the driver has it."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from typing import Any

from components.targets.on_host.lines import Lines

_SLICE_LABELS = {"TPU_NAME": "ray.io/tpu-slice-name", "TPU_WORKER_ID": "ray.io/tpu-worker-id"}
# A program that prints its variables would put the cluster's keys in its log.
# Ray sets OMP_NUM_THREADS to the actor's CPUs, but the program has the whole node.
_WITHHELD = ("MESHMARK_RAY_", "RAY_AUTH_TOKEN", "RAY_REDIS_PASSWORD", "OMP_NUM_THREADS")
_MOST_LINES_KEPT = 20_000
_MOST_BYTES_SENT = 1 << 20
# However the actor dies, its end of this pipe closes. The guard is not its child, since Ray kills those first.
_GUARD = 'exec 3<&0; (read -r _ <&3; kill -9 "-$0"; rm -rf "$1") &'


class Host:
    def __init__(self) -> None:
        self._lines: list[bytes] = []
        self._first_line = 0  # The number of the oldest line that is kept.
        self._status: dict[str, Any] = {"state": "starting"}
        self._process: Any = None

    def describe(self) -> dict[str, Any]:
        import ray

        context = ray.get_runtime_context()
        labels = context.get_node_labels()
        env = {name: labels[label] for name, label in _SLICE_LABELS.items() if label in labels}
        env.update((name, value) for name, value in os.environ.items() if name.startswith(("TPU_", "MEGASCALE_")))
        ip, pod = ray.util.get_node_ip_address(), os.environ.get("MESHMARK_RAY_POD")
        with socket.socket(socket.AF_INET6 if ":" in ip else socket.AF_INET) as probe:
            probe.bind(("", 0))
            port = probe.getsockname()[1]
        where = f"pod {pod}" if pod else f"node {context.get_node_id()[:8]} at {ip}"
        name = "" if pod else socket.gethostname()  # A pod does not know its node.
        return {"id": context.get_node_id(), "ip": ip, "port": port, "where": where, "name": name, "env": env}

    def start(self, config: dict[str, Any], variables: dict[str, str]) -> None:
        argv = [sys.executable, *config["argv"][1:]] if config["in_rays_python"] else config["argv"]
        env = {key: value for key, value in os.environ.items() if not key.startswith(_WITHHELD)}
        if config["in_rays_python"] and "PYTHONPATH" in env and "PYTHONPATH" in config["env"]:
            variables = {"PYTHONPATH": f"{env['PYTHONPATH']}:{config['env']['PYTHONPATH']}", **variables}
        scratch = ""
        with suppress(OSError):
            scratch = tempfile.mkdtemp(prefix="meshmark-")
        try:
            self._process = subprocess.Popen(
                argv,
                env={**env, **config["env"], **variables, config["scratch_variable"]: scratch},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, ()),  # Ray blocks SIGINT.
            )
        except OSError as error:
            shutil.rmtree(scratch, ignore_errors=True)
            detail = f"cannot run {argv[0]}: {error.strerror}"
            self._status = {"state": "ended", "ended_at": time.time(), "failure": "cannot-start", "detail": detail}
            return
        guard = ["/bin/sh", "-c", _GUARD, str(self._process.pid), scratch]
        self._guard = subprocess.Popen(guard, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True)
        self._guard.wait()
        self._status = {"state": "running", "started_at": time.time()}
        lines = Lines(config["longest_line"], config["observer_mark"])
        threading.Thread(target=self._collect_output, args=(lines,), daemon=True).start()

    def poll(self, received: int) -> tuple[list[bytes], dict[str, Any]]:
        """Lines after the first `received`, so a call may be repeated. The end is told only with the last of them."""
        status = self._status
        del self._lines[: received - self._first_line]
        self._first_line = received
        lines: list[bytes] = []
        size = 0
        for line in self._lines[:]:
            if size > _MOST_BYTES_SENT:
                return lines, {"state": "running"}
            lines.append(line)
            size += len(line)
        return lines, status

    def send_signal(self, number: int) -> None:
        if self._process and self._status["state"] == "running":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, number)

    def _collect_output(self, lines: Lines) -> None:
        reader = threading.Thread(target=self._read, args=(lines,), daemon=True)
        reader.start()
        code = self._process.wait()
        ending = {"state": "ended", "ended_at": time.time(), "exit_code": 128 - code if code < 0 else code}
        assert self._guard.stdin
        self._guard.stdin.close()  # As in a container, what the program started ends with it.
        reader.join(10)  # Bounded, since a child that left the group may hold the pipe for ever.
        self._status = {**self._status, **ending}

    def _read(self, lines: Lines) -> None:
        while data := self._process.stdout.read1(1 << 16):
            self._lines.extend(lines.feed(data))
            while len(self._lines) > _MOST_LINES_KEPT:
                time.sleep(0.02)
        self._lines.extend(lines.finish())
