"""What alternating pairs of trials say about a change. Values are logarithms, and higher is worse."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean, median

from components.gate.statistics import outliers, t_beyond
from components.store.experiment_result import Verdict

FEWEST_PAIRS = 3
# A change above this, or above the tolerance if that is larger, must be ruled out before two sides are the same.
SAME_WITHIN = 0.02
# For one look. Over 12 pairs, equal sides are called slower about 1% of the time, and a change of 2% the same 6%.
_CHANCE_OF_FALSE_CHANGE = 0.0015
_CHANCE_OF_FALSE_SAME = 0.015
# Of a pair's difference. Three pairs agree more closely now and then by chance, and a change of 1% would look certain.
_LEAST_NOISE = 0.005
_LARGEST = 100.0  # Of a logarithm. Far more would overflow.

Pair = tuple[float, float]  # A's value, and B's. A runs first in the first pair, B in the second, and so on.


@dataclass(frozen=True)
class Estimate:
    """Fractions, where positive means that B is worse."""

    verdict: Verdict
    change: float
    interval: tuple[float, float]  # The one on which the verdict rests.
    noise: float  # The standard deviation of one pair's difference.


def estimate(pairs: Sequence[Pair], tolerance: float, *, share: float = 1.0) -> Estimate:
    """From `FEWEST_PAIRS` or more. `share` scales the chance of a false change, where there are several metrics."""
    differences, repeats = _differences(pairs)
    mean, degrees = fmean(differences), len(differences) - 1 + len(repeats)
    squares = sum((each - mean) ** 2 for each in differences) + sum(each**2 for each in repeats)
    noise = max(_LEAST_NOISE, math.sqrt(squares / degrees))

    def interval(chance: float) -> tuple[float, float]:
        reach = t_beyond(chance, degrees) * noise / math.sqrt(len(differences))
        return math.expm1(mean - reach), math.expm1(min(mean + reach, _LARGEST))

    change, wide, narrow = (
        math.expm1(mean),
        interval(_CHANCE_OF_FALSE_CHANGE * share),
        interval(_CHANCE_OF_FALSE_SAME),
    )
    if abs(change) > tolerance and (wide[0] > 0 or wide[1] < 0):
        return Estimate(Verdict.SLOWER if change > 0 else Verdict.FASTER, change, wide, noise)
    if max(map(abs, narrow)) < max(SAME_WITHIN, tolerance):
        return Estimate(Verdict.SAME, change, narrow, noise)
    return Estimate(Verdict.INCONCLUSIVE, change, wide, noise)


def _differences(pairs: Sequence[Pair]) -> tuple[list[float], list[float]]:
    """Between the sides of each pair, and between a side's trials where one pair ends and the next begins.

    Those repeats show the noise as well as the pairs do, which is what lets three pairs settle a clear change.
    """
    spikes = _spikes(pairs)
    differences = [b - a for number, (a, b) in enumerate(pairs) if spikes.isdisjoint([(number, 0), (number, 1)])]
    repeats = [
        later[side] - earlier[side]
        for number, (earlier, later) in enumerate(pairwise(pairs))
        for side in [1 - number % 2]
        if spikes.isdisjoint([(number, side), (number + 1, side)])
    ]
    return differences, repeats


def _spikes(pairs: Sequence[Pair]) -> set[tuple[int, int]]:
    """The pair and side of each trial that is far slower than the others of its side."""
    if len(pairs) <= FEWEST_PAIRS:
        return set()
    usual = [median(values) for values in zip(*pairs, strict=True)]
    residuals = [value - usual[side] for pair in pairs for side, value in enumerate(pair)]
    return {divmod(place, 2) for place in outliers(residuals) if residuals[place] > 0}
