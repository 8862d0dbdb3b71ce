"""Where a process's time goes: its main thread's place at random moments, and each pause for garbage collection."""

from __future__ import annotations

import _thread
import gc
import os
import random
import resource
import sys
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from .compilations import Compilations
from .host import PROFILE_VARIABLE, Channel
from .places import COLLECTING, HOST, Place, place_of
from .stacks import describe_line, line_key

if TYPE_CHECKING:
    from .profiling import Profiling

_MOST_LINES = 1000  # For a whole host.
_MOST_IN_A_RECORD = 250
_SHORTEST_PERIOD_S, _USUAL_PERIOD_S, _PROFILED_PERIOD_S = 0.008, 0.025, 0.002
# A sample stops a main thread that runs Python, and costs one that waits nothing.
_MOST_SHARE_TAKEN, _MOST_COST_S, _SAMPLES_AVERAGED = 0.003, 0.001, 8
_SHORTEST_PAUSE_S = 0.001  # Shorter ones are added up first.


class Sample(NamedTuple):
    place: Place
    at: float  # When it ended.
    seconds: float  # That it stands for.
    late: float  # How long of that the place is known to have lasted.
    pauses: int = 0


class Sampler:
    def __init__(self, host: Channel, compilations: Compilations) -> None:
        self._host, self._compilations, self._lock = host, compilations, threading.RLock()
        self._main = threading.main_thread().ident or 0
        self._unsent: list[Sample] = []
        self._random = random.Random()  # The program's own numbers must stay as they are.
        self._began_at = self._sent_at = time.time()
        self._pause_began_at = self._paused_s = 0.0
        self._pauses = [0, 0]  # The short and the long ones that no sample has yet.
        self._cost_s = 0.0  # What recent samples took from the program, on average.
        self._has_ended = False
        self._profiling: Profiling | None = None
        if asked := os.environ.get(PROFILE_VARIABLE):
            from .profiling import Profiling

            self._profiling = Profiling(host, compilations, *map(float, asked.split()))

    def start(self) -> None:
        gc.callbacks.append(self._on_collection)
        _thread.start_new_thread(self._run, (time.sleep,))

    def finish(self) -> None:
        with self._lock:
            self._has_ended = True
            self._send()
            if self._profiling:
                self._profiling.finish()

    def _on_collection(self, phase: str, _: object, now: Any = time.perf_counter) -> None:
        if phase == "start":
            self._pause_began_at = now()
        elif self._pause_began_at:
            seconds, self._pause_began_at = now() - self._pause_began_at, 0.0
            self._paused_s += seconds
            self._pauses[seconds >= _SHORTEST_PAUSE_S] += 1

    def _period(self, now: float) -> float:
        """It grows from the last new program on, so that a short run gets enough samples, and a day 20,000."""
        age, whole = now - max(self._began_at, self._compilations.new_at), now - self._began_at
        if self._profiling:
            return max(_PROFILED_PERIOD_S, whole / 10_000)
        harmless = self._cost_s / _MOST_SHARE_TAKEN
        return max(_SHORTEST_PERIOD_S, harmless, min(age / 200, _USUAL_PERIOD_S), age / 2000, whole / 8000)

    def _run(self, sleep: Any) -> None:
        with suppress(Exception):
            main_clock, last = time.pthread_getcpuclockid(self._main), time.time()
            while True:
                waits, worked_s, own_s = _waits(), time.clock_gettime(main_clock), time.thread_time()
                due = time.time() + self._period(last) * self._random.uniform(0.5, 1.5)
                sleep(max(0.0, due - time.time()))
                now, place = time.time(), place_of(self._main, self._compilations.lines)
                has_waited = _waits() > waits + 1  # For the interpreter's lock.
                # The main thread gave that up by itself, and so only further on.
                is_past = has_waited and now - due < min(
                    sys.getswitchinterval(), time.clock_gettime(main_clock) - worked_s
                )
                with self._lock:
                    if self._has_ended:
                        return
                    self._add(Place(HOST) if is_past and not self._profiling else place, now, now - last, now - due)
                    last = time.time() if self._profiling and self._profiling.has_paused_to_summarise() else now
                cost_s = min(time.thread_time() - own_s, _MOST_COST_S) if has_waited and place.kind == HOST else 0.0
                self._cost_s += (cost_s - self._cost_s) / _SAMPLES_AVERAGED

    def _add(self, place: Place, now: float, seconds: float, late: float) -> None:
        self._on_collection("stop", None)  # The lock is mostly handed over just before a pause's end is noted.
        new = []
        if (paused := min(seconds, self._paused_s)) >= _SHORTEST_PAUSE_S:
            new.append(Sample(Place(COLLECTING), now, paused, min(late, paused), self._pauses[1] or self._pauses[0]))
            self._paused_s, self._pauses, seconds = 0.0, [0, 0], seconds - paused
        new.append(Sample(place, now, seconds, min(late, seconds)))
        self._unsent += new
        if self._profiling:
            self._profiling.see(new)
        if len(self._unsent) >= _MOST_IN_A_RECORD or now - self._sent_at > max(0.5, (now - self._began_at) / 20):
            self._send()

    def _send(self) -> None:
        samples, self._unsent, since, self._sent_at = self._unsent, [], self._sent_at, time.time()
        places: dict[Place, dict[str, Any]] = {}
        for each in samples:
            found = places.get(each.place) or places.setdefault(each.place, described(each.place) | _no_samples())
            found["at_ms"].append(round(1e3 * (each.at - each.seconds / 2 - since)))
            found["lasting_us"].append(round(1e6 * each.seconds))
            found["pauses"] += each.pauses
        if places:
            for _ in range(self._host.send_list("samples", "places", places.values(), since=round(since, 4))):
                self._has_ended |= not self._host.take("samples", _MOST_LINES)


def described(place: Place) -> dict[str, Any]:
    if not place.path:
        return {"kind": place.kind}
    return {"kind": place.kind, "where": describe_line(*place[1:]), "key": line_key(place.path, place.line)}


def _no_samples() -> dict[str, Any]:
    return {"at_ms": [], "lasting_us": [], "pauses": 0}


def _waits() -> int:
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
