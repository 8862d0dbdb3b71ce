"""Hosts that have printed twenty steps and ended by the time that they are first looked at. A gang is a file."""

import json
from pathlib import Path

from components.core.logs import LogLine
from components.targets.base import GangState, GangStatus, HostState, HostStatus, Place


class ToyHosts:
    poll_s, looks_per_poll, settle_s, log_delay_s = 0.01, 1, 0.0, 0.0

    def __init__(self, spec):
        self._folder, self._step_time_s = Path(spec.target.folder), spec.target.step_time_s

    def place(self):
        return Place()

    def manifests(self, gang):
        return [{"kind": "Toy", "hosts": gang.hosts}]

    def check(self, _gang):
        return []

    def start(self, gang):
        self._folder.mkdir(exist_ok=True)
        (self._folder / gang.name).touch()

    def renew(self, _gang):
        return True

    def observe(self, gang):
        if (at := self._started_at(gang)) is None:
            return GangStatus(state=GangState.ABSENT)
        ended = HostStatus(state=HostState.ENDED, exit_code=0, where="a toy", started_at=at, ended_at=at)
        return GangStatus(state=GangState.ADMITTED, since=at, hosts=[ended] * gang.hosts)

    def read_log(self, gang, _host, cursor):
        if cursor or (at := self._started_at(gang)) is None:
            return [], cursor
        return [LogLine(at, json.dumps({"step": n, "step_time_s": self._step_time_s})) for n in range(1, 21)], "end"

    def stop(self, gang):
        (self._folder / gang.name).unlink(missing_ok=True)

    def remove_expired(self, _now):
        return []

    def _started_at(self, gang):
        return file.stat().st_mtime if (file := self._folder / gang.name).exists() else None
