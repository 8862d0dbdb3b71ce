"""Gangs on a Ray cluster that exists, through its Jobs API."""

import json
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any
from urllib.parse import urlencode

import urllib3

from components.connect.secrets import resolve_secret
from components.core.clients.kubernetes.api import THREADS, pool_for, proxy_for
from components.core.errors import MeshmarkError, UnavailableError
from components.core.logs import LogLine
from components.core.readiness import Finding
from components.spec.model import Spec
from components.targets.base import Gang, GangState, GangStatus, Place, usual_looks_per_poll
from components.targets.ray.dashboard import FINISHED, Dashboard, RayError
from components.targets.ray.driver import SECRETS_VARIABLE
from components.targets.ray.readiness import check_ray, describe_nodes
from components.targets.ray.section import RayTarget
from components.targets.ray.submission import EXPIRES_AT, bundle, pack, sends_trainer, submission, trainer_package

_TIMEOUT = urllib3.Timeout(connect=10, read=60)
_STOP_TIMEOUT_S = 180.0
# Ray looks at each job once a second. A job that is deleted before Ray has seen its end comes back, as failed.
_MONITOR_S = 2.0


class ExistingCluster:
    # Ray takes up to a minute to declare a silent node dead.
    settle_s = 60.0
    log_delay_s = 0.0

    def __init__(self, spec: Spec) -> None:
        section = spec.target
        assert isinstance(section, RayTarget)
        self._spec, self._section = spec, section
        self._dashboard = Dashboard(self._request)
        self.poll_s = min(15.0, 0.5 + spec.machines.total_hosts / 16)
        self.looks_per_poll = usual_looks_per_poll(spec.machines.total_hosts)

    def place(self) -> Place:
        return Place()

    def manifests(self, gang: Gang) -> list[dict[str, Any]]:
        return [submission(self._spec, self._section, gang)]

    def check(self, gang: Gang) -> list[Finding]:
        return check_ray(self._dashboard, self._spec, self._section)

    def start(self, gang: Gang) -> None:
        (body,) = self.manifests(gang)
        if secrets := {name: resolve_secret(each, self._spec) for name, each in self._spec.host_secrets.items()}:
            body["runtime_env"]["env_vars"][SECRETS_VARIABLE] = pack(json.dumps(secrets))
        if sends_trainer(self._spec, self._section):
            name, archive = trainer_package()
            # Asking also keeps Ray from discarding the package before the job has it.
            if self._dashboard.call("GET", f"/api/packages/gcs/{name}") is None:
                self._dashboard.call("PUT", f"/api/packages/gcs/{name}", archive)
        try:
            if self._dashboard.call("POST", "/api/jobs/", json.dumps(body).encode()) is None:
                raise UnavailableError(f"{self._section.address} has no Jobs API. Check target.address.")
        except RayError as error:
            if error.status == 400 and not error.is_taken:
                raise MeshmarkError(f"{error} Check target.runtime_env.") from None
            if not error.is_taken:
                raise

    def renew(self, gang: Gang) -> bool:
        """A Ray job has no deadline but its driver's own."""
        return True

    def observe(self, gang: Gang) -> GangStatus:
        if (report := self._dashboard.report(gang)) is None:
            return GangStatus(state=GangState.ABSENT)
        if not (report.placed_at or report.is_over):
            wanted = describe_nodes(gang.hosts, bundle(self._spec, self._section))
            return GangStatus(state=GangState.QUEUED, since=report.submitted_at, detail=f"Ray has yet to find {wanted}")
        return GangStatus(state=GangState.ADMITTED, since=report.placed_at or report.submitted_at, hosts=report.hosts)

    def read_log(self, gang: Gang, host: int, cursor: str) -> tuple[list[LogLine], str]:
        return self._dashboard.read_log(gang, host, cursor)

    def end_hosts(self, gang: Gang, hosts: Sequence[int]) -> None:
        self._dashboard.stop_job(gang.name)

    def stop(self, gang: Gang) -> None:
        self._stop(gang.name)

    def remove_expired(self, now: float) -> list[str]:
        jobs = self._dashboard.get("/api/jobs/") or ()
        expiries = {job["submission_id"]: (job.get("metadata") or {}).get(EXPIRES_AT, "") for job in jobs}
        names = [name for name, expiry in expiries.items() if name and expiry.isdecimal() and int(expiry) <= now]
        for name in names:
            self._stop(name)
        return names

    def _stop(self, name: str) -> None:
        began = time.monotonic()
        while (job := self._dashboard.job(name)) and (job["status"] not in FINISHED or self._has_actors(job)):
            if time.monotonic() - began > _STOP_TIMEOUT_S:
                raise UnavailableError(
                    f"Ray job {name} has not stopped after {_STOP_TIMEOUT_S:.0f} s, and may hold accelerators. "
                    f"Run `ray job stop {name} --address {self._section.address}`."
                )
            if job["status"] not in FINISHED:
                self._dashboard.call("POST", f"/api/jobs/{name}/stop")
            time.sleep(0.25)
        if job:  # Ray keeps a job's variables, secrets among them, until it is deleted.
            time.sleep(_MONITOR_S)
            self._dashboard.call("DELETE", f"/api/jobs/{name}")

    def _has_actors(self, job: dict[str, Any]) -> bool:
        """Whether a host's actor lives, or the one with which Ray runs the job."""
        conditions = {"job_id": job.get("job_id"), "name": f"_ray_internal_job_actor_{job['submission_id']}"}
        return any(value and self._any_alive(key, value) for key, value in conditions.items())

    def _any_alive(self, key: str, value: str) -> bool:
        query = {"filter_keys": key, "filter_predicates": "=", "filter_values": value}
        return any(actor["state"] != "DEAD" for actor in self._dashboard.listed("actors", **query))

    def _request(self, method: str, path: str, query: Mapping[str, str], body: bytes | None) -> bytes:
        address = self._section.address
        try:
            reply = self._pool.request(
                method, f"{address}{path}?{urlencode(query)}", body=body, timeout=_TIMEOUT, retries=False
            )
        except urllib3.exceptions.HTTPError as error:
            raise RayError(
                f"Cannot reach Ray at {address}: {error}. Check target.address, and that the cluster was started with "
                "--dashboard-host=0.0.0.0."
            ) from None
        if reply.status < 300:
            return reply.data
        words = reply.data.decode(errors="replace").strip()
        if reply.status in (401, 403):
            problem = "refuses the token in target.token" if self._section.token else "asks for a token"
            raise RayError(f"Ray at {address} {problem}. Set target.token=env:RAY_AUTH_TOKEN.", reply.status)
        last = words.rpartition("\n")[2][:400].rstrip(".")
        raise RayError(f"Ray at {address} answered {reply.status}: {last}.", reply.status, words)

    @cached_property
    def _pool(self) -> urllib3.PoolManager:
        headers = {"User-Agent": "meshmark"}
        if self._section.token:
            token = resolve_secret(self._section.token, self._spec).strip()
            if not (token.isascii() and token.isprintable()):
                raise UnavailableError(
                    f"The secret {self._section.token} is not a token: it must be one line of ASCII."
                )
            headers["Authorization"] = f"Bearer {token}"
        address = self._section.address or ""
        return pool_for(address, proxy_for(address), headers=headers, maxsize=THREADS)
