"""A thread that works while the main one is stuck in native code: heartbeats, SIGTERM and expiry."""

import faulthandler
import os
import select
import signal
import threading
import time
from typing import NoReturn

from trainer.config import Config
from trainer.records import Failed, Heartbeat
from trainer.reporter import Reporter

EXIT_EXPIRED = 124  # As timeout(1).


class Watchdog:
    def __init__(self, reporter: Reporter, config: Config, expires_at: float) -> None:
        self._reporter = reporter
        self._stall_s = config.stall_s
        self._expires_at = expires_at
        self._deferring = False
        self.signalled = False

    def start(self) -> None:
        # A Python handler runs only once the main thread is back in Python, but the wake-up byte is written at once.
        # A handler is needed all the same: the kernel drops unhandled signals to a container's first process.
        self._signals, wake_up = os.pipe()
        os.set_blocking(wake_up, False)
        signal.set_wakeup_fd(wake_up)
        signal.signal(signal.SIGTERM, self._on_sigterm)
        signal.signal(signal.SIGINT, lambda *_: os._exit(128 + signal.SIGINT))
        faulthandler.enable()
        self._check_expiry()
        threading.Thread(target=self._watch, name="watchdog", daemon=True).start()

    def defer_sigterm(self) -> None:
        """From now on SIGTERM only sets `signalled`, and the caller must stop in good order."""
        self._deferring = True

    def _on_sigterm(self, *_: object) -> None:
        if not self._deferring:
            os._exit(128 + signal.SIGTERM)
        self.signalled = True

    def _watch(self) -> NoReturn:
        interval = min(10.0, self._stall_s / 5)
        next_beat = 0.0
        try:
            while True:
                if time.monotonic() >= next_beat:
                    step, phase, _ = self._reporter.position
                    self._reporter.send(Heartbeat(step=step, phase=phase))
                    next_beat = time.monotonic() + interval
                self._check_expiry()
                self._take_signals(wait_s=min(1.0, interval / 2))
        except OSError:  # The log is closed or its disk is full. Nobody could tell what this host does.
            os._exit(1)

    def _take_signals(self, wait_s: float) -> None:
        if select.select([self._signals], [], [], wait_s)[0]:
            numbers = os.read(self._signals, 64)
            if signal.SIGINT in numbers:
                os._exit(128 + signal.SIGINT)
            if signal.SIGTERM in numbers:
                self._on_sigterm()

    def _check_expiry(self) -> None:
        if time.time() >= self._expires_at:
            self._reporter.send(Failed(message="The run is past its expiry (limits.queue and limits.total)."))
            os._exit(EXIT_EXPIRED)
