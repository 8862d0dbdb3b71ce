"""Simulated trials: a level for each variant, on a machine that wanders, with noise and spikes."""

import math
import random
from collections.abc import Callable
from typing import Any

from components.campaigns.experiments.ab import AB
from components.campaigns.experiments.bisect import Bisection
from components.campaigns.experiments.commit_graph import CommitGraph
from components.campaigns.experiments.measurements import Measure, Measurement
from components.campaigns.experiments.planning import MAX_PAIRS
from components.store.campaign import Criterion
from components.store.result import Commit

STEP_TIME = {"step_time_s": Criterion(lower_is_better=True, tolerance=0.01)}


class Machine:
    """`level` gives a variant's true step time, or as text the way in which it fails."""

    def __init__(
        self,
        level: Callable[[str], float | str],
        seed: int = 0,
        *,
        noise: float = 0.01,
        wander: float = 0.003,
        spikes: float = 0.04,
        spike_sizes: tuple[float, float] = (0.03, 0.15),
    ) -> None:
        self._level, self._random, self._drift = level, random.Random(seed), 0.0
        self._noise, self._wander, self._spikes, self._spike_sizes = noise, wander, spikes, spike_sizes
        self.trials: list[tuple[str, Measurement]] = []

    def __call__(self, variant: str) -> Measurement:
        self._drift += self._random.gauss(0, self._wander)
        spike = self._random.uniform(*self._spike_sizes) if self._random.random() < self._spikes else 0
        factor = math.exp(self._drift + self._random.gauss(0, self._noise)) * (1 + spike)
        level = self._level(variant)
        found = (
            Measurement(failure=level) if isinstance(level, str) else Measurement("", {"step_time_s": level * factor})
        )
        self.trials.append((variant, found))
        return found


def compare(change: float, seed: int = 0, **machine: Any) -> AB:
    return AB("a", "b", STEP_TIME).run(Machine(lambda side: 1 + change * (side == "b"), seed, **machine), MAX_PAIRS)


def in_a_line(count: int) -> list[Commit]:
    """Commits 1 to `count`, after the good commit 0."""
    return [Commit(id=str(number), parents=[str(number - 1)]) for number in range(1, count + 1)]


def bisect(commits: list[Commit], measure: Measure) -> Bisection:
    return Bisection(CommitGraph(commits), "0", commits[-1].id, STEP_TIME).run(measure, MAX_PAIRS)
