import time

import pytest

from tests.standins.batch import batch_cloud


@pytest.fixture
def batch(monkeypatch):
    with batch_cloud(monkeypatch) as batch:
        yield batch


class Clock:
    """Time that passes only when someone sleeps. `now` counts from the test's start."""

    def __init__(self):
        self.now, self._began, self._plans = 0.0, round(time.time()), []

    def time(self):
        return self._began + self.now

    def at(self, seconds, action):
        self._plans = sorted([*self._plans, (seconds, action)], key=lambda plan: plan[0])

    def sleep(self, seconds):
        until = self.now + seconds
        while self._plans and self._plans[0][0] <= until:
            self.now, action = self._plans.pop(0)
            action()
        self.now = until


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(time, "time", clock.time)
    monkeypatch.setattr(time, "monotonic", lambda: clock.now)
    monkeypatch.setattr(time, "sleep", clock.sleep)
    return clock
