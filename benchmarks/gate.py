"""False alarms and detection of `meshmark analyze`, beside Apache Otava and a fixed threshold on the same series."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from random import Random
from statistics import fmean, median

from benchmarks import _histories, _noise, _otava
from benchmarks._command import MESHMARK

SERIES = 2000  # For a simulated row that has a target.
UNTARGETED_SERIES = 300
SHARED = 100  # Otava is too slow for them all, so the contestants meet on the first few.
_SEED = 2026
_ONE_PERCENT = _noise.normal(0.01)
# Checkpoints and loading add this share of a step to the elapsed time, and vary far more than steps do.
_BETWEEN_STEPS, _PAUSE_NOISE = 0.1, 0.15
Cases = list[tuple[list[float], int]]  # Each is a series, and the first of its runs that counts.
Flags = list[list[bool]]


@dataclass(frozen=True)
class Scenario:
    label: str
    cases: Cases
    is_slowed: bool
    target: float | None  # The most false alarms, or the least detection.
    clocks: Sequence[list[float]] = ()  # Each series' elapsed times a step. Public histories have none.

    def score(self, flags: Flags) -> float:
        """The share of slowed series that were caught, or of unchanged runs that were flagged."""
        return fmean(any(each) if self.is_slowed else fmean(each) for each in flags)

    def is_met(self, score: float) -> bool:
        return self.target is None or (score >= self.target if self.is_slowed else score <= self.target)


def simulated(
    label: str,
    target: float | None = None,
    *,
    factors: Sequence[float] = (),
    errors: _noise.Errors = _ONE_PERCENT,
    history: int = 30,
    counted_from: int = 0,
    pauses: float = 1.0,
) -> Scenario:
    """`factors` are the true step times after the history, and `pauses` is that of the time between steps then."""
    rng, levels = Random(f"{_SEED} {label}"), [*[1.0] * history, *factors]
    series = [
        [level * (1 + error) for level, error in zip(levels, errors(rng, len(levels)), strict=True)]
        for _ in range(SERIES if target else UNTARGETED_SERIES)
    ]
    between = [*[_BETWEEN_STEPS] * history, *[pauses * _BETWEEN_STEPS] * len(factors)]
    clocks = [
        [value + pause * rng.lognormvariate(0, _PAUSE_NOISE) for value, pause in zip(each, between, strict=True)]
        for each in series
    ]
    cases = [(each, history if factors else counted_from) for each in series]
    return Scenario(label, cases, bool(factors), target, clocks)


def simulated_scenarios() -> list[Scenario]:
    scenarios = [
        simulated("1% noise: false alarms", 0.003),
        simulated("1% noise: 5% slower, within two runs", 0.95, factors=[1.05] * 2),
        simulated("1% noise: 2% slower, within five runs", 0.8, factors=[1.02] * 5),
        simulated("1% noise: drift of 0.3% a run, below 5%", 1.0, factors=[1 + 0.003 * run for run in range(1, 17)]),
        simulated("The same steps, 10% more elapsed, within two", 0.9, factors=[1.0] * 2, pauses=2.1),
        simulated("Correlated by 0.5: false alarms", 0.02, errors=_noise.normal(correlation=0.5)),
        simulated("The same, in runs 31 to 50", errors=_noise.normal(correlation=0.5), history=50, counted_from=30),
        simulated("1% noise: 20% slower, at once", factors=[1.2]),
        simulated("10 runs of history: 5%, within three", factors=[1.05] * 3, history=10),
        simulated("20 runs of history: 2%, within five", factors=[1.02] * 5, history=20),
        simulated("5% noise: false alarms", errors=_noise.normal(0.05)),
    ]
    shapes: dict[str, _noise.Errors] = {
        "Spikes": _noise.spikes,
        "Heavy tails": _noise.heavy_tails,
        "Two modes": _noise.two_modes(gap=0.06, slow_share=0.3),
        "Wandering": _noise.normal(correlation=0.8),
    }
    for name, errors in shapes.items():
        scenarios += [
            simulated(f"{name}: false alarms", errors=errors, history=50, counted_from=30),
            simulated(f"{name}: 5% slower, within five runs", errors=errors, factors=[1.05] * 5),
            simulated(f"{name}: 10% slower, within three runs", errors=errors, factors=[1.1] * 3),
        ]
    return scenarios


def real_scenarios(stretches: list[list[float]]) -> list[Scenario]:
    """A stretch's first 10 runs are only history. A slowdown starts after its 25th."""

    def slowed(by: float, target: float) -> Scenario:
        cases = [([*each[:25], *(value * (1 + by) for value in each[25:28])], 25) for each in stretches]
        return Scenario(f"Real: {by:.0%} slower, within three runs", cases, True, target)

    unchanged = Scenario("Real: false alarms", [(each, 10) for each in stretches], False, 0.008)
    return [unchanged, slowed(0.05, 0.92), slowed(0.1, 0.97)]


def by_meshmark(cases: Cases, clocks: Sequence[list[float]] = ()) -> Flags:
    rows = [
        f"s{name},{run},{value:e},{f'{clocks[name][run]:e}' if clocks else ''}"
        for name, (values, _) in enumerate(cases)
        for run, value in enumerate(values)
    ]
    table = "\n".join(["name,time,step_time_s,elapsed_per_step_s", *rows])
    printed = subprocess.check_output([MESHMARK, "analyze", "-", "--json"], input=table, text=True)
    flags = (row["regressed"] for row in json.loads(printed))
    return [list(islice(flags, len(values)))[first:] for values, first in cases]


def by_otava(cases: Cases) -> Flags:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "cases.json")
        file.write_text(json.dumps(cases))
        flags: Flags = json.loads(subprocess.check_output([_otava.install(), "-P", _otava.__file__, file]))
    return flags


def by_threshold(cases: Cases) -> Flags:
    """More than 5% over the median of all earlier runs, once there are five."""
    return [
        [run >= 5 and values[run] > 1.05 * median(values[:run]) for run in range(first, len(values))]
        for values, first in cases
    ]


def _meets_target(scenario: Scenario) -> bool:
    """Prints the scenario's row."""
    ours = by_meshmark(scenario.cases, scenario.clocks)
    peers: list[Callable[[Cases], Flags]] = [by_otava, by_threshold]
    scores = [scenario.score(each) for each in (ours, ours[:SHARED], *(by(scenario.cases[:SHARED]) for by in peers))]
    target = f"{'>=' if scenario.is_slowed else '<='} {100 * scenario.target:g}%" if scenario.target else "none"
    is_met = scenario.is_met(scores[0])
    figures = "".join(f"{score:>10.2%}" for score in scores)
    print(f"{scenario.label:<44}{len(ours):>7}{target:>10}{figures}{'  MISSED' * (not is_met)}", flush=True)
    return is_met


def main() -> int:
    scenarios = simulated_scenarios()
    if stretches := [each for file in _histories.history_files() for each in _histories.healthy_stretches(file)]:
        scenarios = real_scenarios(stretches) + scenarios
    else:
        print(f"Real histories are not measured, so their targets are not met. {_histories.WHERE_TO_GET}")
    print(f"{'The gate':<71}{f'the first {SHARED} series':>30}")
    print(
        f"{'series':>51}" + "".join(f"{each:>10}" for each in ("target", "meshmark", "meshmark", "Otava", "fixed 5%"))
    )
    met = [_meets_target(scenario) for scenario in scenarios]
    return int(not (stretches and all(met)))


if __name__ == "__main__":
    sys.exit(main())
