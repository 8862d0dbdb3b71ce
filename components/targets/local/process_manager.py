"""The parent of one local gang: starts its hosts, stamps their output, records how they end, and ends them.

It outlives the step that starts it, as a cluster would. It is run as a script with only the standard library, so that
it starts in milliseconds, and takes its config on standard input, so that secrets stay off the disk.
"""

import ctypes
import json
import os
import selectors
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[3]))

from components.targets.on_host.lines import Lines

STATUS_FILE = "status.json"
STOP_FILE = "stop"

_TICK_S = 0.02
_GRACE_S = 1.0
_MOST_UNWRITTEN_BYTES = 64 << 20
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def log_file(folder: Path, host: int) -> Path:
    """Lines of `TIME TEXT`."""
    return folder / f"{host}.log"


class _Log:
    def __init__(self, path: Path, lines: Lines) -> None:
        self._file = path.open("ab", buffering=0)
        self._lines = lines
        self.unwritten = bytearray()  # On a full disk the hosts must still be looked after, and room may come.

    def feed(self, data: bytes) -> None:
        self.unwritten += b"".join(self._lines.feed(data))

    def flush(self) -> None:
        with suppress(OSError):
            while self.unwritten:
                del self.unwritten[: self._file.write(self.unwritten)]

    def finish(self) -> None:
        self.unwritten += b"".join(self._lines.finish())


class _ProcessManager:
    def __init__(self, config: dict[str, Any]) -> None:
        self._config = config
        self._folder = Path(config["folder"])
        self._selector = selectors.DefaultSelector()
        self._running: dict[int, tuple[subprocess.Popen[bytes], int, _Log]] = {}
        self._logs: list[_Log] = []
        self._status: list[dict[str, Any]] = []
        self._status_is_new = True
        self._oom_kills = _oom_kills()
        self._ending = ""  # Why the process manager is ending the hosts, once it is.
        self._ending_at = 0.0

    def run(self) -> None:
        signal.signal(signal.SIGTERM, lambda *_: self._end("its process manager was terminated"))
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)  # What a host leaves behind becomes this process's child.
        with socket.socket() as reservation:
            port = _reserve_port(reservation)
            for host, env in enumerate(self._config["host_env"]):
                address = f"127.0.0.1:{port}"
                self._start(host, env | {"JAX_COORDINATOR_ADDRESS": address, "JAX_COORDINATOR_BIND_ADDRESS": address})
            while self._running or (self._status_is_new and not self._ending):
                for key, _ in self._selector.select(_TICK_S):
                    self._copy_output(key.fd, key.data)
                self._reap()
                self._write()
                self._enforce()
        _end_children()

    def _start(self, host: int, env: dict[str, str]) -> None:
        reader, writer = os.pipe()
        try:
            process = subprocess.Popen(
                self._config["argv"],
                cwd=self._config["cwd"],
                env={**os.environ, **self._config["env"], **env},
                stdin=subprocess.DEVNULL,
                stdout=writer,
                stderr=writer,
                start_new_session=True,
                preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
            )
        except OSError as error:
            detail = f"cannot run {self._config['argv'][0]}: {error.strerror}"
            self._status.append({"ended_at": time.time(), "failure": "cannot-start", "detail": detail})
            return
        finally:
            os.close(writer)
        os.set_blocking(reader, False)
        log = _Log(log_file(self._folder, host), Lines(self._config["longest_line"], self._config["observer_mark"]))
        self._selector.register(reader, selectors.EVENT_READ, log)
        self._running[host] = (process, reader, log)
        self._logs.append(log)
        self._status.append({"pid": process.pid, "started_at": time.time()})

    def _copy_output(self, reader: int, log: _Log) -> bool:
        """Copies what a host has written, and says whether there may be more."""
        try:
            data = os.read(reader, 1 << 16)
        except BlockingIOError:
            return False
        log.feed(data)
        if not data:
            with suppress(KeyError):
                self._selector.unregister(reader)
        return bool(data)

    def _reap(self) -> None:
        for host, (process, reader, log) in list(self._running.items()):
            if (code := process.poll()) is None:
                continue
            status = self._status[host]
            status.update(ended_at=time.time(), exit_code=128 - code if code < 0 else code)
            if self._ending:
                status.update(failure="lost", detail=self._ending)
            elif status["exit_code"] == 128 + signal.SIGKILL and _oom_kills() > self._oom_kills:
                status.update(failure="out-of-memory", detail="the kernel killed it")
            _signal_group(process.pid, signal.SIGKILL)  # As in a container, what a host started ends with it.
            for _ in range(64):  # Bounded, since a child that left the group may write for ever.
                if not self._copy_output(reader, log):
                    break
            log.finish()
            del self._running[host]
            self._status_is_new = True
        _reap_orphans({process.pid for process, _, _ in self._running.values()})

    def _enforce(self) -> None:
        if (self._folder / STOP_FILE).exists() or not self._folder.exists():
            self._end("it was stopped")
        elif time.time() > self._config["expires_at"]:
            self._end("it reached its deadline")
        elif self._config["owner"] and not _is_alive(self._config["owner"]):
            self._end("the meshmark process that started it is gone")
        elif sum(len(log.unwritten) for log in self._logs) > _MOST_UNWRITTEN_BYTES:
            self._end(f"its log cannot be written to {self._folder}")
        if self._ending and time.monotonic() - self._ending_at > _GRACE_S:
            self._signal_all(signal.SIGKILL)

    def _end(self, why: str) -> None:
        if not self._ending:
            self._ending, self._ending_at = why, time.monotonic()
            self._signal_all(signal.SIGTERM)

    def _signal_all(self, number: int) -> None:
        for process, _, _ in list(self._running.values()):
            _signal_group(process.pid, number)

    def _write(self) -> None:
        """A host is seen to have ended only once its whole log is there."""
        for log in self._logs:
            log.flush()
        if self._status_is_new and not any(log.unwritten for log in self._logs):
            with suppress(OSError):
                staged = self._folder / f"{STATUS_FILE}.new"
                staged.write_text(json.dumps(self._status))
                staged.replace(self._folder / STATUS_FILE)
                self._status_is_new = False


def _reserve_port(reservation: socket.socket) -> int:
    """A free port. On Linux it stays bound, so that no other run is given it before the coordinator listens there."""
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    port: int = reservation.getsockname()[1]
    if sys.platform != "linux":
        reservation.close()
    return port


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value)


def _reap_orphans(hosts: set[int]) -> None:
    """A host's own exit code is left for its Popen."""
    if sys.platform == "linux":
        with suppress(ChildProcessError):
            while (ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)) and ended.si_pid not in hosts:
                os.waitpid(ended.si_pid, 0)


def _end_children() -> None:
    """Those that have left their host's process group. The end of one makes its own children this process's."""
    give_up_at = time.monotonic() + _GRACE_S
    with suppress(ChildProcessError):
        while time.monotonic() < give_up_at:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            for pid in (int(path.name) for path in Path("/proc").glob("[0-9]*")):
                with suppress(OSError):
                    if int(_stat(pid)[1]) == os.getpid():
                        os.kill(pid, signal.SIGKILL)
            time.sleep(_TICK_S)


def _stat(pid: int) -> list[bytes]:
    """A process's state, its parent, and so on."""
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()


def _signal_group(leader: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
        return sys.platform != "linux" or _stat(pid)[0] != b"Z"
    except OSError:
        return False


def _oom_kills() -> int:
    """How often the kernel has killed for memory in this control group, or failing that on this machine."""
    for name in ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control", "/proc/vmstat"):
        with suppress(OSError, ValueError):
            words = Path(name).read_text().split()
            return int(words[words.index("oom_kill") + 1])
    return 0


if __name__ == "__main__":
    received = json.load(sys.stdin)
    if os.fork() == 0:  # The starter waits for the parent, and so leaves no zombie.
        _ProcessManager(received).run()
