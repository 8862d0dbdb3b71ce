"""A host's voice: numbered records and plain lines on standard output. Needs no JAX."""

import contextlib
import os
import select
import socket
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from trainer.records import Measured, Phase, Record, Span, Started, Summary, encode


class Position(NamedTuple):
    step: int
    phase: Phase
    since: float  # By time.monotonic().


class Reporter:
    """Any thread may send. Only the main thread moves `position`."""

    def __init__(self, descriptor: int = 1) -> None:
        self._descriptor = descriptor
        self._lock = threading.Lock()
        self._sent = 0
        self._ended = False
        self.process_started_at = _process_start()
        self.position = Position(0, Phase.STARTUP, time.monotonic())
        self.summary = Summary()

    def start(self) -> None:
        self.send(Started(process_started_at=self.process_started_at, hostname=socket.gethostname(), pid=os.getpid()))

    def send(self, record: Record) -> None:
        with self._lock:
            if not self._ended:
                record.n, record.t = self._sent, record.t or time.time()
                self._sent += 1
                self._ended = isinstance(record, Summary)
                self._write(encode(record))

    def say(self, text: str) -> None:
        """A line for people."""
        with self._lock:
            self._write(text)

    def measure(self, metrics: dict[str, float] | None = None, **environment: Any) -> None:
        """Sends figures now, and again in the summary."""
        self.summary.metrics.update(metrics or {})
        self.summary.environment.update(environment)
        self.send(Measured(metrics=metrics or {}, environment=environment))

    def enter(self, phase: Phase, step: int | None = None) -> None:
        self.position = Position(self.position.step if step is None else step, phase, time.monotonic())

    @contextlib.contextmanager
    def span(self, phase: Phase, step: int | None = None) -> Iterator[None]:
        self.enter(phase, step)
        yield
        self.send(Span(phase=phase, seconds=time.monotonic() - self.position.since, step=self.position.step))

    def _write(self, line: str) -> None:
        data = (line + "\n").encode(errors="backslashreplace")
        while data:
            try:
                data = data[os.write(self._descriptor, data) :]
            except BlockingIOError:
                select.select([], [self._descriptor], [])


def _process_start() -> float:
    """Unix time at which this process began, which is before the interpreter loaded."""
    now = time.time()
    with contextlib.suppress(OSError, ValueError, IndexError, AttributeError):
        ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])  # Field 22 in proc(5).
        age = time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")
        if 0 <= age < 600:  # In some sandboxes the two clocks have different origins.
            return now - age
    return now - time.process_time()
