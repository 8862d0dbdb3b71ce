"""A gang, a store and a clock in memory, with steps that take turns at every call in an order that a seed decides."""

import json
from contextlib import suppress
from dataclasses import dataclass

from greenlet import getcurrent, greenlet

from components.core.logs import LogLine
from components.targets.base import FailureReason, GangState, GangStatus, HostState, HostStatus, Place

STEPS = 6
FATES = ("finish", "kill", "preempt", "hang", "error", "oom", "queue", "pending", "readmit", "delete")


class Crash(BaseException):
    """The step's machine is gone."""


class Scheduler:
    def __init__(self, random, *, longest_pause, crash_rate):
        self.now = 1000.0
        self._random, self._longest_pause, self._crash_rate = random, longest_pause, crash_rate
        self._waiting = {}  # Each actor, and when it may go on.
        self._main = getcurrent()

    def spawn(self, action, *, after=0.0):
        """Runs `action` to its end, from the start again each time that it crashes."""

        def live():
            while True:
                with suppress(Crash):
                    return action()

        self._waiting[greenlet(live, parent=self._main)] = self.now + after

    def run(self):
        while self._waiting:
            actor = min(self._waiting, key=self._waiting.get)
            self.now = max(self.now, self._waiting.pop(actor))
            assert self.now < 20_000, "the run never ends"
            actor.switch()

    def turn(self):
        if getcurrent() is self._main:
            return
        paused = self._random.random() < 0.01
        self.sleep(self._random.uniform(0, self._longest_pause if paused else 0.05))
        if self._random.random() < self._crash_rate:
            raise Crash

    def sleep(self, seconds):
        self._waiting[getcurrent()] = self.now + seconds
        self._main.switch()


class MemoryBlobs:
    def __init__(self, turn=lambda: None):
        self.objects, self._turn = {}, turn

    def uri(self, name=""):
        return f"/memory/{name}"

    def read(self, name):
        self._turn()
        return self.objects.get(name)

    def create(self, name, data):
        self._turn()
        first = name not in self.objects
        self.objects.setdefault(name, data)
        return first

    def write(self, name, data):
        self._turn()
        self.objects[name] = data

    def children(self, folder):
        self._turn()
        return sorted({name[len(folder) + 1 :].split("/")[0] for name in self.objects if name.startswith(f"{folder}/")})

    def remove(self, name):
        self.objects = {key: data for key, data in self.objects.items() if not f"{key}/".startswith(f"{name}/")}


@dataclass
class Fate:
    kind: str
    host: int
    after_step: int


class Cluster:
    """A target whose hosts finish a step a second until their attempt's fate strikes."""

    poll_s = 1.0
    looks_per_poll = 1
    settle_s = 3.0
    log_delay_s = 0.0
    place = Place

    def __init__(self, scheduler, fates):
        self._scheduler, self._fates = scheduler, fates
        self.live = {}  # When each existing attempt was created.
        self.started = []
        self.overlaps = []

    def start(self, gang):
        self._scheduler.turn()
        if gang.attempt not in self.live:
            self.overlaps += [(gang.attempt, other) for other in self.live]
            self.live[gang.attempt] = self._scheduler.now
            self.started.append(gang.attempt)

    def stop(self, gang):
        self._scheduler.turn()
        self.live.pop(gang.attempt, None)

    def renew(self, gang):
        return True

    def observe(self, gang):
        self._scheduler.turn()
        fate, created = self._fates[gang.attempt], self.live.get(gang.attempt)
        if created is None:
            return GangStatus(state=GangState.ABSENT)
        now, struck_at = self._scheduler.now, created + fate.after_step + 0.5
        if fate.kind == "delete" and now > struck_at:
            del self.live[gang.attempt]
            return GangStatus(state=GangState.ABSENT)
        if fate.kind == "queue":
            return GangStatus(state=GangState.QUEUED, since=created, detail="no quota")
        if fate.kind == "readmit" and now > struck_at:
            if now < struck_at + 40:  # Longer than every limit but the queue's.
                return GangStatus(state=GangState.QUEUED, since=struck_at, detail="preempted by the queue")
            created = struck_at + 40
        hosts = [self._host(host, fate, created, struck_at) for host in range(gang.hosts)]
        return GangStatus(state=GangState.ADMITTED, since=created, hosts=hosts)

    def _host(self, host, fate, since, struck_at):
        now = self._scheduler.now
        if fate.kind in ("finish", "readmit") and now > since + STEPS:
            return HostStatus(state=HostState.ENDED, exit_code=0, started_at=since, ended_at=since + STEPS)
        if host == fate.host and fate.kind == "pending":
            return HostStatus(state=HostState.PENDING)
        ends = {"kill": (137, None), "preempt": (0, FailureReason.PREEMPTED), "error": (1, None)}
        ends["oom"] = (137, FailureReason.OUT_OF_MEMORY)
        if host == fate.host and fate.kind in ends and now > struck_at:
            code, failure = ends[fate.kind]
            return HostStatus(state=HostState.ENDED, exit_code=code, failure=failure, ended_at=struck_at)
        return HostStatus(state=HostState.RUNNING, started_at=since)

    def read_log(self, gang, host, cursor):
        self._scheduler.turn()
        if gang.attempt not in self.live:
            return [], cursor
        lines = [line for line in self.whole_log(gang.attempt, host) if line.time <= self._scheduler.now]
        new = lines[int(cursor or 0) :][:4]
        return new, str(int(cursor or 0) + len(new))

    def whole_log(self, attempt, host):
        fate, created = self._fates[attempt], self.live[attempt]
        if fate.kind in ("queue", "pending"):
            return []
        last = STEPS if fate.kind == "finish" else fate.after_step - (fate.kind == "hang" and host == fate.host)
        times = [(step, created + step) for step in range(1, last + 1)]
        if fate.kind == "readmit":
            times += [(step, created + fate.after_step + 40.5 + step) for step in range(1, STEPS + 1)]
        return [LogLine(time, json.dumps({"step": step, "step_time_s": 1})) for step, time in times]
