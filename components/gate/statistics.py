"""Noise, correlation, outliers and modes in a series of runs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from components.gate.thresholds import FEWEST_FOR_MODES, LEAST_NOISE, MODES_APART, MOST_CORRELATION, OUTLIER_CHANCE


@cache
def t_beyond(chance: float, degrees: int) -> float:
    """The value that Student's t exceeds with this chance."""
    from scipy.special import stdtrit  # It takes 0.4 s to import, and a run with no history does not need it.

    return -float(stdtrit(degrees, chance))


def binomial_tail(count: int, trials: int, chance: float) -> float:
    """The chance of `count` successes or more."""
    from scipy.special import bdtrc

    return float(bdtrc(count - 1, trials, chance))


@dataclass(frozen=True, slots=True)
class Noise:
    """Scatter between runs, in a form that can be pooled by adding."""

    squares: float = 0.0
    degrees: int = 0

    @classmethod
    def of(cls, values: Sequence[float]) -> "Noise":
        centre = mean(values)
        return cls(sum([(value - centre) ** 2 for value in values]), len(values) - 1)

    @classmethod
    def between_neighbours(cls, values: Sequence[float], most: float) -> "Noise":
        """Unlike scatter about a mean, this is not inflated by a drift, or by a step larger than `most`."""
        return cls(sum(min((b - a) ** 2 / 2, most**2) for a, b in pairwise(values)), len(values) - 1)

    def __add__(self, other: "Noise") -> "Noise":
        return Noise(self.squares + other.squares, self.degrees + other.degrees)

    def capped(self, degrees: int) -> "Noise":
        """The same scatter, trusted no more than if it came from this many runs."""
        return self if self.degrees <= degrees else Noise(self.squares * degrees / self.degrees, degrees)

    @property
    def deviation(self) -> float:
        return max(LEAST_NOISE, math.sqrt(max(0.0, self.squares) / max(1, self.degrees)))


def mean(values: Sequence[float]) -> float:
    return sum(values) / len(values)


def variance_of_mean(runs: int, correlation: float) -> float:
    """Of this many runs in a row, as a share of one run's variance, if noise is a first-order autoregression."""
    r = correlation
    return ((1 + r) / (1 - r) - 2 * r * (1 - r**runs) / (runs * (1 - r) ** 2)) / runs


def autocorrelation(values: Sequence[float]) -> float:
    """How much each value follows the one before, or zero if independent values would often look like this."""
    count, centre = len(values), mean(values)
    squares = max(LEAST_NOISE**2 * count, sum([(value - centre) ** 2 for value in values]))
    found = sum([(a - centre) * (b - centre) for a, b in pairwise(values)]) / squares
    found += (1 + 3 * found) / count  # The estimate from a short series is too low.
    return min(MOST_CORRELATION, found) if found > 1.5 / math.sqrt(count) else 0.0


def outliers(values: Sequence[float]) -> set[int]:
    """The places of values that are far from the rest: up to a quarter of them, since more than that is noise.

    This is Rosner's generalised extreme studentised deviate test, in which one outlier cannot hide another.
    """
    order = sorted(range(len(values)), key=values.__getitem__)
    centre = mean(values)
    total, squares = 0.0, sum((value - centre) ** 2 for value in values)
    removed: list[int] = []
    certain = 0
    for _ in range(len(values) // 4):
        is_high = values[order[-1]] + values[order[0]] - 2 * centre > 2 * total / len(order)
        removed.append(order.pop(-1 if is_high else 0))
        value, rest = values[removed[-1]] - centre, len(order)
        total, squares = total - value, squares - value**2
        error = Noise(squares - total**2 / rest, rest - 1).deviation * math.sqrt(1 + 1 / rest)
        if abs(value - total / rest) > error * t_beyond(OUTLIER_CHANCE / len(values), rest - 1):
            certain = len(removed)
    return set(removed[:certain])


class Modes(NamedTuple):
    """Two values that runs fall around, as when they land on two kinds of machine."""

    low: float
    high: float

    def nearest(self, value: float) -> float:
        return self.high if value > (self.low + self.high) / 2 else self.low

    def merged(self, values: Sequence[float], like: float) -> list[float]:
        """The values with the gap taken out, as if all were of the mode that `like` is of."""
        return [value - self.nearest(value) + self.nearest(like) for value in values]


def two_modes(values: Sequence[float]) -> Modes | None:
    """The groups on either side of the widest gap, if each has a fifth of the values and they are far apart."""
    if len(values) < FEWEST_FOR_MODES:
        return None
    ordered, fewest = sorted(values), len(values) // 5
    split = max(range(fewest, len(values) - fewest + 1), key=lambda place: ordered[place] - ordered[place - 1])
    modes = Modes(median(ordered[:split]), median(ordered[split:]))
    deviation = 1.48 * median([abs(value - modes.nearest(value)) for value in values])  # Were the noise normal.
    gap = ordered[split] - ordered[split - 1]
    return modes if min(modes.high - modes.low, 2 * gap) > MODES_APART * max(LEAST_NOISE, deviation) else None
