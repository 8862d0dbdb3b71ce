"""A stretch of runs at one speed, and what noise alone does to the runs that follow it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from components.gate.statistics import (
    Noise,
    autocorrelation,
    binomial_tail,
    mean,
    outliers,
    t_beyond,
    two_modes,
    variance_of_mean,
)
from components.gate.thresholds import ASSUMED_CORRELATION, FEWEST_DEGREES, OTHER_NOISE, OWN_DEGREES, TRUSTED_RUNS


@dataclass(frozen=True, slots=True)
class Baseline:
    """More is worse. The centre, noise and correlation are those of the usual runs, which leave out outliers."""

    values: Sequence[float]
    outliers: set[int]
    centre: float
    usual_runs: int
    noise: Noise
    correlation: float
    least_correlation: float

    @classmethod
    def of(cls, values: Sequence[float], known: Noise, odd: set[int] | None = None) -> "Baseline":
        """`known` is noise that other runs have shown. `odd` gives the outliers, if more runs were there to tell."""
        odd = outliers(values) if odd is None else odd
        usual = [value for place, value in enumerate(values) if place not in odd] or values
        own = Noise.of(usual)
        if own.degrees >= OWN_DEGREES and not 1 / OTHER_NOISE < own.deviation / known.deviation < OTHER_NOISE:
            known = Noise()
        assumed = ASSUMED_CORRELATION * max(0.0, 1 - (len(usual) + known.degrees) / TRUSTED_RUNS)
        return cls(values, odd, mean(usual), len(usual), own + known, autocorrelation(usual), assumed)

    def with_noise(self, more: Noise) -> "Baseline":
        return replace(self, noise=self.noise + more)

    def wandering(self, correlation: float) -> "Baseline":
        """The same level, taken to wander at least this much."""
        return replace(self, least_correlation=max(self.least_correlation, correlation))

    def error(self, runs: int) -> float:
        """The standard error of the distance from the centre to the mean of this many later runs."""
        r = max(self.correlation, self.least_correlation)
        return self.noise.deviation * math.sqrt(variance_of_mean(runs, r) + variance_of_mean(self.usual_runs, r))

    def margin(self, runs: int, chance: float) -> float:
        """The distance that noise alone exceeds with this chance."""
        if not (degrees := self.noise.degrees):
            return math.inf
        independent = round(degrees * (1 - self.correlation**2) / (1 + self.correlation**2))
        return t_beyond(chance, max(independent, min(degrees, FEWEST_DEGREES))) * self.error(runs)

    def has_seen(self, latest: Sequence[float], size: float, chance: float) -> bool:
        """Whether this level's own spikes, or its slow mode, are common enough to account for the latest runs.

        `size` is how slow those are. Two of them, or the only one, must be rarer than `chance` for it not to.
        """
        modes = two_modes(self.values)
        spikes = [
            (place, value - self.centre)
            for place, value in enumerate(self.values)
            if place in self.outliers or (modes and modes.nearest(value) == modes.high)
        ]
        slowest_first = sorted((value - self.centre for value in latest), reverse=True)
        for count, excess in enumerate(slowest_first, start=1):
            if count >= min(2, len(latest)) and excess >= size / 2:
                alike = {place for place, spike in spikes if spike > excess * 2 / 3}
                has_recurred = sum(place - 1 not in alike for place in alike) > 1
                if not has_recurred or binomial_tail(count, len(latest), len(alike) / len(self.values)) < chance:
                    return False
        return True

    def without_spikes(self, latest: Sequence[float]) -> list[float]:
        """The slowest run counts as the second slowest, and none as much slower than most of them."""
        ordered = sorted(latest)
        most = min(ordered[-2:][0], ordered[(len(ordered) - 1) // 2] + 2 * self.noise.deviation)
        return [min(value, most) for value in latest]
