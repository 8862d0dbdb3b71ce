"""Noticing that a local pipeline will never end. kfp.local gives its steps no time limit."""

import math
import time
from collections.abc import Callable
from contextlib import suppress

from components.core.blobs.base import StoreError
from components.store.campaign import latest_deadline
from components.store.ledger import Ledger

_INTERVAL_S = 2.0
_SUSPENDED_TIMEOUT_S = 20.0
# How long the steps get to end once the run is over. Until it is closed, they may be stopping hosts or measuring.
_CLOSED_TIMEOUT_S = 10.0
_OVER_TIMEOUT_S = 300.0


class StepWatchdog:
    def __init__(self, run: Ledger, driver_pid: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._run, self._driver_pid, self._clock = run, driver_pid, clock
        self._looked_at = clock()
        self._since: dict[str, float] = {}  # For each sign of trouble that the last look found.

    def why_stuck(self) -> str | None:
        """A reason, if the caller should kill the steps and close the run itself. It may be called often."""
        if (now := self._clock()) - self._looked_at < _INTERVAL_S:
            return None
        self._looked_at, signs = now, self._signs()
        self._since = {sign: self._since.get(sign, now) for sign in signs}
        return next((sign for sign, timeout_s in signs.items() if now - self._since[sign] >= timeout_s), None)

    def _signs(self) -> dict[str, float]:
        signs = {}
        with suppress(StoreError):
            for pid in _suspended(self._driver_pid):
                frozen = f"A step of the pipeline was frozen: process {pid} was suspended, and not continued."
                signs[frozen] = min(_SUSPENDED_TIMEOUT_S, self._run.spec.limits.stall)
            if self._run.is_closed():
                signs["The pipeline did not end with its run."] = _CLOSED_TIMEOUT_S
            elif self._run.halted() or self._is_past_its_deadline():
                signs["The pipeline's steps stopped responding."] = _OVER_TIMEOUT_S
        return signs

    def _is_past_its_deadline(self) -> bool:
        return time.time() > (latest_deadline(self._run) or math.inf)


def _suspended(root_pid: int) -> list[int]:
    import psutil

    found = []
    with suppress(psutil.Error):
        root = psutil.Process(root_pid)
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.Error):
                found += [process.pid] if process.status() == psutil.STATUS_STOPPED else []
    return found
