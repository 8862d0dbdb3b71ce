"""The statistical gate: follows one metric from run to run, and judges each from it and earlier runs alone.

It works on logarithms, signed so that more is worse. A difference is then a ratio, whatever the metric's unit.
"""

import math
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import pairwise, takewhile
from statistics import median
from typing import NamedTuple

from components.history.statistics import Noise, Shift, evident_correlation, freaks, mean, shifts

# A level keeps its first runs for good, so that no drift is slow enough to carry the baseline along.
_ANCHOR_RUNS = 40
_RECENT_RUNS = 30
_CARRIED_DEGREES = 20

# How often noise alone may trip each test. benchmarks/gate.py measures what they add up to.
_JUMP_CHANCE = 0.0025
_ALARM_CHANCES = {1: _JUMP_CHANCE, 2: 0.0003, 3: 0.0005, 4: 0.0012, 5: 0.002}  # By how many runs are averaged.
_DRIFT_CHANCE = 0.0001  # For each greater number.
_HOLD_CHANCE = 0.002
# A wrong new level would fail good runs until someone accepted one, so it takes far more evidence than an alarm.
_CERTAIN_CHANCE = 0.00001
_SPEED_UP_RUNS = 3
_ASSUMED_CORRELATION = 0.5  # For the same reason: a spell of good luck must not pass for a speed-up.
_RECOVERY_RUNS = 10
_RECOVERY_LOG_ODDS = 6.0


class Status(StrEnum):
    LEARNING = "learning"  # Too little history to judge.
    STEADY = "steady"
    REGRESSED = "regressed"
    RECOVERED = "recovered"
    IMPROVED = "improved"  # This run confirmed a better level.
    ACCEPTED = "accepted"


class Point(NamedTuple):
    run: str
    badness: float


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One run against its baseline. Changes are fractions of the baseline, with the metric's own sign."""

    status: Status
    value: float
    baseline_runs: int
    baseline: float | None = None
    noise: float | None = None
    band: tuple[float, float] | None = None  # A single run outside it is a jump.
    change: float | None = None
    interval: tuple[float, float] | None = None  # 95%.
    change_runs: int = 1  # How many of the latest runs `change` is the mean of.
    since: str | None = None  # The first run of a regression or of a better level.
    last_good: str | None = None


@dataclass(kw_only=True)
class Tracker:
    lower_is_better: bool = True
    tolerance: float = 0.01
    min_runs: int = 5

    level: list[Point] = field(default_factory=list)  # The baseline, frozen while there is a regression.
    bad: list[Point] = field(default_factory=list)  # The latest runs of a regression.
    first_bad: str | None = None
    alarms: int = 0  # How many runs this regression has failed.
    carried: Noise = field(default_factory=Noise)  # From earlier levels, so that a new one is guarded at once.

    def observe(self, run: str, value: float) -> Finding:
        """Judges a run, whose value is above zero, and remembers it."""
        point = self._point(run, value)
        finding = self._follow_regression(point) if self.bad else self._watch(point)
        del self.level[_ANCHOR_RUNS:-_RECENT_RUNS]
        del self.bad[:-_RECENT_RUNS]
        return finding

    def accept(self, run: str, value: float) -> Finding:
        """Starts a new level at this run."""
        known = self._noise(_usual(self.level)) if self._can_judge() else Noise()
        self._start_level([self._point(run, value)], known)
        return Finding(status=Status.ACCEPTED, value=value, baseline_runs=0, since=run)

    def _watch(self, point: Point) -> Finding:
        if not self._can_judge():
            self.level.append(point)
            return Finding(status=Status.LEARNING, value=self._value(point.badness), baseline_runs=len(self.level) - 1)
        usual = _usual(self.level)
        if rise := self._rise([*usual, point]):
            self.bad = [*usual[rise.before :], point]
            self.level = list(takewhile(lambda each: each is not self.bad[0], self.level))  # Labels can repeat.
            self.first_bad, self.alarms = self.bad[0].run, 1
            return self._finding(Status.REGRESSED, usual[: rise.before], self.bad, rise.noise)
        self.level.append(point)
        if improved := self._adopt_better_level(mean(_values(usual))):
            return improved
        return self._finding(Status.STEADY, usual, [point], self._noise(usual))

    def _rise(self, points: list[Point]) -> Shift | None:
        """The likeliest start of a regression among the latest runs, if noise explains none of them."""
        fewest = 1 if self.carried.degrees else min(self.min_runs, len(points) - 1)
        found = shifts(_values(points), range(1, min(_RECENT_RUNS, len(points) - fewest) + 1), self.carried)
        alarming = (shift for shift in found if self._is_alarming(shift, points))
        rise = max(alarming, key=lambda shift: shift.t, default=None)
        # A run that is itself nearer the baseline is not the one to fail.
        is_bad = rise and points[-1].badness - mean(_values(points[: rise.before])) > rise.size / 3
        return rise if is_bad else None

    def _is_alarming(self, rise: Shift, points: list[Point]) -> bool:
        chance = _chance(rise.after)
        if not (self._matters(rise.size) and rise.is_rarer_than(chance)):
            return False
        # Where the machine's speed is known to wander, several slow runs in a row prove less.
        return replace(rise, correlation=evident_correlation(_values(points[: rise.before]))).is_rarer_than(chance)

    def _adopt_better_level(self, centre: float) -> Finding | None:
        earlier, latest = self.level[:-_SPEED_UP_RUNS], self.level[-_SPEED_UP_RUNS:]
        if not earlier or max(_values(latest)) >= centre:
            return None
        points = [*_usual(earlier), *latest]
        lengths = range(_SPEED_UP_RUNS, min(_RECENT_RUNS, len(points) - 1) + 1)
        fall = max(shifts([-each.badness for each in points], lengths, self.carried), key=lambda shift: shift.t)
        old, new = points[: fall.before], points[fall.before :]
        halfway = mean(_values(old)) - fall.size / 2
        is_lasting = max(_values([new[0], *latest])) < halfway
        if not (is_lasting and self._matters(fall.size)):
            return None
        correlation = max(_ASSUMED_CORRELATION, evident_correlation(_values(old)))
        if not replace(fall, correlation=correlation).is_rarer_than(_CERTAIN_CHANCE):
            return None
        finding = self._finding(Status.IMPROVED, old, new, fall.noise)
        self._start_level(new, self._noise(old))
        return finding

    def _follow_regression(self, point: Point) -> Finding:
        usual = _usual(self.level)
        self.bad.append(point)
        noise = self._noise(usual)
        noise += _noise_between_neighbours(_values(self.bad), 4 * noise.deviation)
        whole = _shift(usual, self.bad, noise)
        has_faded = not (self._matters(2 * whole.size) and whole.is_rarer_than(_HOLD_CHANCE))
        good_runs = self._runs_back_at_baseline(usual, noise)
        if not (good_runs or has_faded):
            self.alarms += 1
            return self._finding(Status.REGRESSED, usual, _latest_stretch(self.bad, noise), noise)
        episode = self.bad[: len(self.bad) - good_runs]
        # What may have been noise returns to the baseline. Leaving it out would make noise look smaller than it is.
        was_real = len(episode) > 1 and _shift(usual, episode, noise).is_rarer_than(_CERTAIN_CHANCE)
        self.level += self.bad[len(episode) :] if was_real else self.bad
        self.bad, self.first_bad, self.alarms = [], None, 0
        return self._finding(Status.RECOVERED, usual, [point], noise)

    def _runs_back_at_baseline(self, usual: list[Point], noise: Noise) -> int:
        """How many of the latest runs are far likelier to come from the baseline than from the regression."""
        centre = mean(_values(usual))
        excess = [value - centre for value in _values(self.bad)]
        needed = min(_RECOVERY_LOG_ODDS, 2 * (self.alarms - 1))  # The longer it has held, the more it takes to end it.
        for count in range(1, min(_RECOVERY_RUNS, len(excess) - 1) + 1):
            size, rest = median(excess[:-count]), _shift(usual, self.bad[-count:], noise)
            log_odds = count * size * (size / 2 - rest.size) / noise.deviation**2
            if log_odds > needed and not (self._matters(rest.size) and rest.is_rarer_than(_HOLD_CHANCE)):
                return count
        return 0

    def _finding(self, status: Status, baseline: list[Point], latest: list[Point], noise: Noise) -> Finding:
        shift, centre = _shift(baseline, latest, noise), mean(_values(baseline))
        reach = max(self._tolerated, Shift(0, len(baseline), 1, noise).margin(_JUMP_CHANCE))
        low, high = self._either_side(shift.size, shift.margin(0.025))
        since = {Status.REGRESSED: self.first_bad, Status.IMPROVED: latest[0].run}.get(status)
        return Finding(
            status=status,
            value=self._value(latest[-1].badness),
            baseline_runs=len(baseline),
            baseline=self._value(centre),
            noise=noise.deviation,
            band=self._either_side(centre, reach),
            change=self._value(shift.size) - 1,
            interval=(low - 1, high - 1),
            change_runs=len(latest),
            since=since,
            last_good=baseline[-1].run if since else None,
        )

    def _start_level(self, points: list[Point], known: Noise) -> None:
        self.level, self.carried = points, known.capped(_CARRIED_DEGREES)
        self.bad, self.first_bad, self.alarms = [], None, 0

    def _can_judge(self) -> bool:
        return len(self.level) >= self.min_runs or self.carried.degrees > 0

    def _noise(self, points: list[Point]) -> Noise:
        return Noise.of(_values(points)) + self.carried

    def _matters(self, size: float) -> bool:
        return size > self._tolerated

    @property
    def _tolerated(self) -> float:
        """The badness of a change for the worse by `tolerance`, as a share of the baseline."""
        return math.log1p(self.tolerance) if self.lower_is_better else -math.log1p(-self.tolerance)

    def _point(self, run: str, value: float) -> Point:
        return Point(run, math.log(value) if self.lower_is_better else -math.log(value))

    def _value(self, badness: float) -> float:
        return math.exp(min(700.0, badness if self.lower_is_better else -badness))

    def _either_side(self, centre: float, reach: float) -> tuple[float, float]:
        low, high = sorted((self._value(centre - reach), self._value(centre + reach)))
        return low, high


def _chance(runs: int) -> float:
    return _ALARM_CHANCES.get(runs, _DRIFT_CHANCE)


def _values(points: list[Point]) -> list[float]:
    return [point.badness for point in points]


def _usual(points: list[Point]) -> list[Point]:
    odd = freaks(_values(points))
    return [point for place, point in enumerate(points) if place not in odd]


def _shift(before: list[Point], after: list[Point], noise: Noise) -> Shift:
    return Shift(mean(_values(after)) - mean(_values(before)), len(before), len(after), noise)


def _noise_between_neighbours(values: list[float], most: float) -> Noise:
    """Unlike scatter about a mean, this is not inflated by a drift or by a second jump."""
    return Noise(sum(min((b - a) ** 2 / 2, most**2) for a, b in pairwise(values)), len(values) - 1)


def _latest_stretch(points: list[Point], noise: Noise) -> list[Point]:
    """The runs since the last clear step, so that a regression that grew or shrank is given at its present size."""
    count = 1
    while count < len(points) and abs(_shift(points[-count:], [points[-count - 1]], noise).t) < 3.5:
        count += 1
    return points[-count:]
