"""Finding where the latest runs left their level, and where they came back. All is pure.

Values are logarithms, and more is worse.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import takewhile
from statistics import median, median_high, median_low
from typing import NamedTuple

from components.gate.level import Baseline
from components.gate.statistics import Noise, mean, outliers, t_beyond, two_modes
from components.gate.thresholds import (
    ALARM_CHANCE,
    ASSUMED_CORRELATION,
    CERTAIN_CHANCE,
    EARLY_SLOWDOWN,
    FEWEST_BEFORE,
    GROSS,
    JUMP,
    JUMP_RUNS,
    LONGEST_WINDOW,
    LUCKY_RUNS,
    PROMPT_RUNS,
    RECOVERY_RUNS,
    STRONG_CORRELATION,
)


class Shift(NamedTuple):
    """The latest `runs` lie `size` above the `before` runs."""

    runs: int
    size: float
    before: int
    within_modes: bool = False  # It shows only once the gap between two modes is taken out.

    @property
    def fit(self) -> float:
        """Greatest for the likeliest first run."""
        return self.size / math.sqrt(1 / self.runs + 1 / self.before)


def slowdown(
    values: Sequence[float], level: Baseline, known: Noise, *, tolerated: float, min_runs: int
) -> Shift | None:
    """By the first test that finds one. `level` is that of all values but the last."""
    fewest = _fewest_before(known, min_runs)

    def lasting(values: Sequence[float], odd: set[int]) -> Shift | None:
        return lasting_shift(values, odd, known, tolerated=tolerated, fewest_before=fewest, chance=ALARM_CHANCE)

    rise = (
        gross_shift(values, tolerated=tolerated)
        or early_shift(values, tolerated=tolerated, unjudged=0 if known.degrees else min_runs)
        or lasting(values, level.outliers)
        or jump(level, values[-1], tolerated=tolerated)
    )
    if rise or not (modes := two_modes(values[:-PROMPT_RUNS])):
        return rise
    merged = modes.merged(values, like=values[-1])
    rise = lasting(merged, outliers(merged[:-1]))
    return rise and rise._replace(within_modes=True)


def speed_up(
    values: Sequence[float], level: Baseline, known: Noise, *, tolerated: float, min_runs: int
) -> Shift | None:
    fall = lasting_shift(
        [-value for value in values],
        level.outliers,
        known,
        tolerated=tolerated,
        fewest_before=_fewest_before(known, min_runs),
        chance=CERTAIN_CHANCE,
        correlation=ASSUMED_CORRELATION,
    )
    if not fall or fall.size <= JUMP:
        return fall if fall and fall.runs > LUCKY_RUNS else None
    halfway = median_high(values[: -fall.runs]) - fall.size / 2
    return fall if max(values[-JUMP_RUNS - 1 :]) < halfway else None


def _fewest_before(known: Noise, min_runs: int) -> int:
    return 1 if known.degrees else min(min_runs, FEWEST_BEFORE)


def gross_shift(values: Sequence[float], *, tolerated: float) -> Shift | None:
    """Two or more runs in a row at twice the median of all before them, however few or noisy those are."""
    most, found = max(GROSS, tolerated), None
    if min(values[-2:]) - min(values) < most:
        return None
    for runs in range(2, min(LONGEST_WINDOW, len(values) - 1) + 1):
        size = min(values[-runs:]) - median_high(values[:-runs])
        found = Shift(runs, size, len(values) - runs) if size >= most else found
    return found


def window_chance(runs: int, chance: float = ALARM_CHANCE) -> float:
    """Small shifts need four or five runs, so those get most of it. Longer windows are many, and overlap."""
    return chance * runs / 3 if runs <= PROMPT_RUNS else chance / 20


def lasting_shift(
    values: Sequence[float],
    odd: set[int],
    known: Noise,
    *,
    tolerated: float,
    fewest_before: int,
    chance: float,
    correlation: float = 0.0,
) -> Shift | None:
    """The likeliest rise of the last two or more runs that noise, spikes and modes all fail to explain."""
    found = []
    for runs, centre in _windows(values, odd, fewest_before):
        latest = values[-runs:]
        if min(latest[-1], mean(latest)) - centre <= tolerated or latest[-2] <= centre:
            continue
        level = Baseline.of(values[:-runs], known, odd).wandering(correlation)
        capped = level.without_spikes(latest)
        if 2 < runs <= level.usual_runs:
            level = level.with_noise(Noise.of(capped))
        size, rarity = mean(capped) - centre, window_chance(runs, chance)
        if (
            size > max(tolerated, level.margin(runs, rarity))
            and min(latest[-2:]) - centre > size / 3  # Or the rise is over, or not two runs old.
            and not level.has_seen(latest, size, rarity)
        ):
            found.append(Shift(runs, size, level.usual_runs))
    return max(found, key=lambda shift: shift.fit, default=None)


def _windows(values: Sequence[float], odd: set[int], fewest_before: int) -> Iterator[tuple[int, float]]:
    """Each number of latest runs, with the mean of the usual runs before them."""
    usual = [value for place, value in enumerate(values[:-1]) if place not in odd]
    total, count = sum(usual), len(usual)
    for runs in range(2, min(LONGEST_WINDOW, len(values) - fewest_before) + 1):
        if len(values) - runs not in odd:
            total, count = total - values[-runs], count - 1
        if count:
            yield runs, total / count


def early_shift(values: Sequence[float], *, tolerated: float, unjudged: int) -> Shift | None:
    """A large rise that has lasted since one of the first `unjudged` runs."""
    found = []
    for before in range(2, min(unjudged, len(values) - 1)):
        good, latest = values[:before], values[before:]
        size = median_low(latest) - median(good)
        halfway = median(good) + size / 2  # Most earlier runs must lie under it: one lucky run is no baseline.
        if size > max(tolerated, EARLY_SLOWDOWN) and max(median_high(good), good[-1]) < halfway < min(latest):
            level = Baseline.of(good, Noise.between_neighbours(latest, size / 4))
            if size > level.margin(len(latest), ALARM_CHANCE):
                found.append(Shift(len(latest), size, before))
    return max(found, key=lambda shift: shift.fit, default=None)


def jump(level: Baseline, value: float, *, tolerated: float) -> Shift | None:
    """One run that is too slow to be a spike, with any just before it that were nearly as slow but not judged."""
    size = value - level.centre
    # A few noisy runs give a huge margin, but none excuses twice the slowest of them.
    noise = min(level.margin(1, ALARM_CHANCE), max(level.values) - level.centre + GROSS)
    if size <= max(tolerated, JUMP, noise) or level.has_seen([value], size, ALARM_CHANCE):
        return None
    alike = takewhile(lambda each: each - level.centre > size * 3 / 4, reversed(level.values))
    return Shift(1 + len(list(alike)), size, level.usual_runs)


def runs_since_recovery(level: Baseline, slow: Sequence[float], *, tolerated: float) -> int | None:
    """How many of a regression's latest runs are back at the level. 0 if it faded as a whole, and None if it holds."""
    for runs in range(1, min(RECOVERY_RUNS, len(slow) - 1) + 1):
        earlier = slow[:-runs][-LONGEST_WINDOW:]
        was, now = median(earlier) - level.centre, mean(slow[-runs:]) - level.centre
        if now < tolerated and runs >= PROMPT_RUNS:
            return runs
        if now < max(tolerated, min(was / 2, level.margin(runs, ALARM_CHANCE))):
            error = level.noise.deviation * math.sqrt(1 / runs + 1 / len(earlier))
            if was - now > t_beyond(ALARM_CHANCE, level.noise.degrees) * error:
                return runs
    latest = slow[-LONGEST_WINDOW:]
    size = mean(level.without_spikes(latest) if len(latest) > 2 else latest) - level.centre
    return None if size > max(tolerated, min(GROSS / 2, level.margin(len(slow), ALARM_CHANCE))) else 0


def noise_among(slow: Sequence[float], good: int, level: Baseline) -> list[int]:
    """The places of a closed regression's runs that return to the level. `good` were back there.

    What may have been spikes or wandering returns, since leaving it out would hide that they happen.
    """
    runs = len(slow) - good
    if runs > 2 and mean(slow[:runs]) - level.centre > level.wandering(STRONG_CORRELATION).margin(runs, CERTAIN_CHANCE):
        return list(range(len(slow) - max(1, good), len(slow)))
    # A jump never becomes a known spike, or a slow mode would excuse itself.
    most = level.centre + max(JUMP, min(GROSS, level.margin(1, ALARM_CHANCE)))
    return [place for place, value in enumerate(slow) if value <= most]


def runs_at_present_size(slow: Sequence[float], noise: Noise) -> int:
    """The runs since the last clear step, so that a regression that grew or shrank is given at its present size."""
    runs = 1
    while runs < min(LONGEST_WINDOW, len(slow)):
        if abs(slow[-runs - 1] - mean(slow[-runs:])) > 3.5 * noise.deviation * math.sqrt(1 + 1 / runs):
            break
        runs += 1
    return runs
