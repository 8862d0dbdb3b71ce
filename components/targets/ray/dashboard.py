"""What a Ray cluster's dashboard says about a gang, however the dashboard is reached."""

import json
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from components.core.errors import ServiceError, UnavailableError
from components.core.logs import LogLine, LogUnreadableError
from components.core.retry import Caller
from components.targets.base import FailureReason, Gang, HostState, HostStatus
from components.targets.ray.driver import END_OF_PART, log_file, status_file

FINISHED = ("SUCCEEDED", "FAILED", "STOPPED")

# Ray answers these with 500, although asking again will not help.
_NO_SUCH_FILE = "file is not found"
_TAKEN = "already exists"
_FIRST_TIMEOUT_S = 5.0
_TIMEOUT_S = 60.0
# Ray kills a job's driver 3 s after it has asked it to stop.
_STOPPING_S = 10.0

# From method, path, query and body to the reply's body. Raises RayError for anything but success.
Transport = Callable[[str, str, Mapping[str, str], bytes | None], bytes]


class RayError(ServiceError):
    def __init__(self, message: str, status: int = 0, words: str = "") -> None:
        self.is_missing, self.is_taken = status == 404 or _NO_SUCH_FILE in words, _TAKEN in words
        super().__init__(message, status, words=words, transient=False if self.is_missing or self.is_taken else None)


@dataclass(frozen=True, kw_only=True)
class JobReport:
    submitted_at: float
    placed_at: float  # 0 while the job waits for its nodes.
    is_over: bool
    hosts: list[HostStatus]


class Dashboard:
    def __init__(self, transport: Transport, *, known_to_answer: bool = False) -> None:
        self._transport = transport
        self._caller = Caller(_TIMEOUT_S, first_timeout_s=0 if known_to_answer else _FIRST_TIMEOUT_S)
        self._driver_nodes: dict[str, str] = {}

    def call(self, method: str, path: str, body: bytes | None = None, **query: str) -> bytes | None:
        """None if there is no such thing."""
        try:
            return self._caller.call(lambda: self._transport(method, path, query, body))
        except RayError as error:
            if not error.is_missing:
                raise
            self._caller.has_answered = True
            return None

    def get(self, path: str, **query: str) -> Any:
        reply = self.call("GET", path, None, **query)
        try:
            return None if reply is None else json.loads(reply)
        except ValueError:
            raise UnavailableError(f"The reply to {path} is not Ray's. Check target.address.") from None

    def listed(self, kind: str, **query: str) -> list[dict[str, Any]]:
        if (reply := self.get(f"/api/v0/{kind}", limit="10000", **query)) is None:
            raise UnavailableError(
                f"The Ray dashboard does not serve /api/v0/{kind}. If a gateway stands before it, let /api/v0/ through."
            )
        return list(reply["data"]["result"]["result"])

    def job(self, name: str) -> dict[str, Any] | None:
        job: dict[str, Any] | None = self.get(f"/api/jobs/{name}")
        self._driver_nodes[name] = (job or {}).get("driver_node_id") or ""
        return job

    def stop_job(self, name: str) -> None:
        """The driver ends the hosts, and what they print meanwhile stays in its logs."""
        give_up_at = time.monotonic() + _STOPPING_S
        self.call("POST", f"/api/jobs/{name}/stop")
        while (job := self.job(name)) and job["status"] not in FINISHED and time.monotonic() < give_up_at:
            time.sleep(0.25)

    def report(self, gang: Gang) -> JobReport | None:
        # The job comes first: a driver writes its last status, and then ends.
        job = self.job(gang.name)
        if job is None or not job.get("metadata"):  # A deleted job that Ray has brought back has none.
            return None
        text = self._file(gang, status_file(gang.name))
        status: dict[str, Any] = json.loads(text) if text else {"placed_at": 0.0, "hosts": []}
        waiting = HostStatus(state=HostState.STARTING, detail="Ray is setting up its runtime environment")
        hosts = [_host_status(entry) for entry in status["hosts"]] or [waiting] * gang.hosts
        if is_over := job["status"] in FINISHED:
            hosts = [host if host.state is HostState.ENDED else _orphaned(host, job, ran=bool(text)) for host in hosts]
        submitted_at = (job.get("start_time") or 0) / 1000
        return JobReport(submitted_at=submitted_at, placed_at=status["placed_at"], is_over=is_over, hosts=hosts)

    def read_log(self, gang: Gang, host: int, cursor: str) -> tuple[list[LogLine], str]:
        try:
            return self._read_log(gang, host, cursor)
        except RayError as error:
            raise LogUnreadableError(str(error)) if error.transient else error from None

    def _read_log(self, gang: Gang, host: int, cursor: str) -> tuple[list[LogLine], str]:
        node, part, offset = json.loads(cursor) if cursor else ("", 0, 0)
        if not self._driver_nodes.get(gang.name) or (node and node != self._driver_nodes[gang.name]):
            self.job(gang.name)
        if node != self._driver_nodes[gang.name]:  # A queue that admits the gang again gives it a new head.
            node, part, offset = self._driver_nodes[gang.name], 0, 0
        while data := self._file(gang, log_file(gang.name, host, part)):
            rows = data[offset:].split(b"\n")[:-1]
            offset = data.rfind(b"\n") + 1
            if is_full := bool(rows) and rows[-1] + b"\n" == END_OF_PART:
                rows, part, offset = rows[:-1], part + 1, 0
            if rows:
                stamped = (row.decode(errors="replace").partition(" ") for row in rows)
                return [LogLine(float(stamp), text) for stamp, _, text in stamped], json.dumps([node, part, offset])
            if not is_full:
                break
        return [], cursor

    def _file(self, gang: Gang, name: str) -> bytes | None:
        node = self._driver_nodes.get(gang.name)
        return self.call("GET", "/api/v0/logs/file", node_id=node, filename=name, lines="-1") if node else None


def _host_status(entry: dict[str, Any]) -> HostStatus:
    return HostStatus(
        state=HostState(entry["state"]),
        failure=FailureReason(entry["failure"]) if "failure" in entry else None,
        **{
            key: entry[key]
            for key in ("exit_code", "detail", "where", "node", "started_at", "ended_at")
            if key in entry
        },
    )


def _orphaned(host: HostStatus, job: dict[str, Any], *, ran: bool) -> HostStatus:
    """A host whose driver has ended without saying what became of it."""
    said = [line.strip() for line in (job.get("message") or "").splitlines() if line.strip()]
    detail = f"its Ray job {'failed' if job['status'] == 'FAILED' else 'was stopped'}"
    detail += f": {' '.join(said[-3:])[-600:]}" if said and job["status"] == "FAILED" else ""
    hopeless = job["status"] == "FAILED" and (not ran or "RuntimeEnvSetupError" in job.get("message", ""))
    failure = FailureReason.CANNOT_START if hopeless else FailureReason.LOST
    ended_at = (job.get("end_time") or 0) / 1000 or None
    return replace(host, state=HostState.ENDED, failure=failure, detail=detail, ended_at=ended_at)
