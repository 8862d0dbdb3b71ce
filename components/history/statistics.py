"""The little statistics that the gate needs. Importing scipy would take longer than a whole evaluation."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, pairwise

# Identical runs, or times that a log has rounded, must not make the gate infinitely sharp.
LEAST_NOISE = 0.002
_FREAK_CHANCE = 0.001
_FEWEST_FOR_CORRELATION = 25
_MOST_CORRELATION = 0.8


def t_tail(t: float, degrees: int) -> float:
    """The chance that Student's t exceeds `t`, by the finite series for whole degrees of freedom."""
    angle = math.atan(t / math.sqrt(degrees))
    odd = degrees % 2
    cosine_squared = math.cos(angle) ** 2
    term, total = (math.cos(angle) if odd else 1.0), 0.0
    for power in range(odd, degrees - 1, 2):
        total += term
        term *= cosine_squared * (power + 1) / (power + 2)
    central = 2 / math.pi * (angle + math.sin(angle) * total) if odd else math.sin(angle) * total
    return max(0.0, (1 - central) / 2)


@cache
def t_beyond(chance: float, degrees: int) -> float:
    """The value that Student's t exceeds with this chance, which is below a half."""
    low, high = 0.0, math.pi / 2
    for _ in range(24):
        middle = (low + high) / 2
        low, high = (middle, high) if t_tail(math.tan(middle), degrees) > chance else (low, middle)
    return math.tan(high)


@dataclass(frozen=True, slots=True)
class Noise:
    """Scatter between runs, in a form that can be pooled by adding."""

    squares: float = 0.0
    degrees: int = 0

    @classmethod
    def of(cls, values: Sequence[float]) -> "Noise":
        centre = mean(values)
        return cls(sum((value - centre) ** 2 for value in values), len(values) - 1)

    def __add__(self, other: "Noise") -> "Noise":
        return Noise(self.squares + other.squares, self.degrees + other.degrees)

    def capped(self, degrees: int) -> "Noise":
        """The same scatter, trusted no more than if it came from this many runs."""
        return self if self.degrees <= degrees else Noise(self.squares * degrees / self.degrees, degrees)

    @property
    def deviation(self) -> float:
        return max(LEAST_NOISE, math.sqrt(max(0.0, self.squares) / max(1, self.degrees)))


@dataclass(frozen=True, slots=True)
class Shift:
    """How far the mean of `after` runs lies above the mean of `before` runs."""

    size: float
    before: int
    after: int
    noise: Noise
    correlation: float = 0.0  # Of each run's noise with that of the run before.

    @property
    def error(self) -> float:
        return self.noise.deviation * math.sqrt(self._variance(self.before) + self._variance(self.after))

    def _variance(self, runs: int) -> float:
        """Of the mean of this many runs in a row, as a share of one run's, if noise is a first-order autoregression."""
        if not (r := self.correlation):
            return 1 / runs
        return ((1 + r) / (1 - r) - 2 * r * (1 - r**runs) / (runs * (1 - r) ** 2)) / runs

    @property
    def t(self) -> float:
        return self.size / self.error

    def is_rarer_than(self, chance: float) -> bool:
        """Whether noise alone gives such a rise less often than this. `chance` is 5% at most."""
        return self.noise.degrees > 0 and self.t > 1.6 and t_tail(self.t, self.noise.degrees) < chance

    def margin(self, chance: float) -> float:
        """The rise that noise alone exceeds with this chance."""
        return t_beyond(chance, max(1, self.noise.degrees)) * self.error


def mean(values: Sequence[float]) -> float:
    return sum(values) / len(values)


def evident_correlation(values: Sequence[float]) -> float:
    """How much each value follows the one before, or zero unless independent values would seldom look like this."""
    if (count := len(values)) < _FEWEST_FOR_CORRELATION:
        return 0.0
    centre = mean(values)
    squares = max(LEAST_NOISE**2 * count, sum((value - centre) ** 2 for value in values))
    found = sum((a - centre) * (b - centre) for a, b in pairwise(values)) / squares
    if found + 1 / count < 1.5 / math.sqrt(count):
        return 0.0
    return min(_MOST_CORRELATION, found + (1 + 3 * found) / count)  # The estimate from a short series is too low.


def shifts(values: Sequence[float], lengths: range, known: Noise) -> Iterator[Shift]:
    """For each length, the shift of that many last values from all the earlier ones."""
    count, centre = len(values), mean(values)
    squares = sum((value - centre) ** 2 for value in values)
    tails = [0.0, *accumulate(value - centre for value in reversed(values))]
    for after in lengths:
        before = count - after
        size = tails[after] * count / (before * after)
        within = Noise(squares - size * tails[after] + known.squares, count - 2 + known.degrees)
        yield Shift(size, before, after, within)


def freaks(values: Sequence[float]) -> set[int]:
    """The places of values that are far from the rest: up to a quarter of them, since more than that is noise.

    This is Rosner's generalised extreme studentised deviate test, in which one freak cannot hide another.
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
        distance = Shift(abs(value - total / rest), rest, 1, Noise(squares - total**2 / rest, rest - 1))
        if distance.t > 4 and distance.is_rarer_than(_FREAK_CHANCE / len(values)):
            certain = len(removed)
    return set(removed[:certain])
