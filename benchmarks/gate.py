"""False alarms and detection of `meshmark analyze`, beside Apache Otava and a fixed threshold on the same series."""

import json
import math
import random
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, islice
from pathlib import Path
from statistics import fmean, median
from typing import TypeVar

from benchmarks import _otava

SERIES = 1000
SHARED = 150  # Otava is too slow for them all, so the contestants meet on the first few.
_SEED = 2026
_MESHMARK = Path(sys.executable).with_name("meshmark")
T = TypeVar("T")
Flags = list[list[bool]]


@dataclass(frozen=True)
class Scenario:
    label: str
    factors: Sequence[float]  # The true step times after the history. Empty if nothing changes.
    target: float | None  # The most false alarms, or the least detection.
    history: int = 30
    noise: float = 0.01
    correlation: float = 0.0  # Of each run's noise with that of the run before.

    @property
    def first_judged(self) -> int:
        return self.history if self.factors else 0

    def simulate(self, rng: random.Random) -> list[float]:
        levels = [*[1.0] * self.history, *self.factors]
        fresh = math.sqrt(1 - self.correlation**2)
        errors = accumulate((rng.gauss(0, self.noise) for _ in levels), lambda a, b: self.correlation * a + fresh * b)
        return [level * (1 + error) for level, error in zip(levels, errors, strict=True)]

    def score(self, flags: Flags) -> float:
        return fmean(any(each) if self.factors else fmean(each) for each in flags)

    def is_met(self, score: float) -> bool:
        return self.target is None or (score >= self.target if self.factors else score <= self.target)


SCENARIOS = (
    Scenario("Unchanged runs flagged, 1% noise", (), 0.01),
    Scenario("Unchanged runs flagged, 5% noise", (), 0.01, noise=0.05),
    Scenario("5% slower, caught on its first run", [1.05], 0.9),
    Scenario("2% slower, caught within five runs", [1.02] * 5, 0.8),
    Scenario("Drift of 0.3% a run, caught below 5%", [1 + 0.003 * run for run in range(1, 17)], 1.0),
    Scenario("5% slower, after only 20 runs", [1.05], 0.9, history=20),
    Scenario("2% slower, after only 20 runs", [1.02] * 5, 0.8, history=20),
    Scenario("Unchanged, noise correlated by 0.5", (), None, correlation=0.5),
)
Cases = list[tuple[list[float], int]]


def by_meshmark(cases: Cases, folder: Path) -> Flags:
    rows = [f"s{name},{run},{value}" for name, (values, _) in enumerate(cases) for run, value in enumerate(values)]
    (folder / "runs.csv").write_text("\n".join(["name,time,step_time_s", *rows]))
    printed = subprocess.check_output([_MESHMARK, "analyze", folder / "runs.csv", "--json"])
    flags = (row["regressed"] for row in json.loads(printed))
    return [list(islice(flags, len(values)))[first:] for values, first in cases]


def by_threshold(cases: Cases) -> Flags:
    """More than 5% over the median of all earlier runs, once there are five."""
    return [
        [run >= 5 and values[run] > 1.05 * median(values[:run]) for run in range(first, len(values))]
        for values, first in cases
    ]


def _first(cases: Sequence[T], count: int) -> list[T]:
    """The first few of each scenario."""
    return [case for start in range(0, len(cases), SERIES) for case in cases[start : start + count]]


def _scores(flags: Flags) -> list[float]:
    count = len(flags) // len(SCENARIOS)
    return [each.score(flags[place * count : (place + 1) * count]) for place, each in enumerate(SCENARIOS)]


def main() -> int:
    rng = random.Random(_SEED)
    cases = [(scenario.simulate(rng), scenario.first_judged) for scenario in SCENARIOS for _ in range(SERIES)]
    shared = _first(cases, SHARED)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "cases.json").write_text(json.dumps(shared))
        command = [str(_otava.install()), "-P", _otava.__file__, str(folder / "cases.json")]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as otava:
            ours = by_meshmark(cases, folder)
            columns = [ours, _first(ours, SHARED), json.loads(otava.communicate()[0]), by_threshold(shared)]
    print(f"{'The gate':<38}{f'{SERIES:,} series':>20}{f'the first {SHARED} of them':>30}")
    print(" " * 38 + "".join(f"{title:>10}" for title in ("target", "meshmark", "meshmark", "Otava", "fixed 5%")))
    missed = False
    for scenario, *scores in zip(SCENARIOS, *map(_scores, columns), strict=True):
        target = f"{'>=' if scenario.factors else '<='} {scenario.target:.0%}" if scenario.target else "none"
        verdict = "" if scenario.is_met(scores[0]) else "  MISSED"
        print(f"{scenario.label:<38}{target:>10}{''.join(f'{score:>10.2%}' for score in scores)}{verdict}")
        missed |= bool(verdict)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
