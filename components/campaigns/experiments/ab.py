"""Is B slower than A? Pairs of trials, in alternating order, until the evidence suffices."""

import math
from collections.abc import Mapping
from statistics import median

from components.campaigns.experiments.measurements import Measure, Measurement, measure_pair
from components.campaigns.experiments.paired import FEWEST_PAIRS, SAME_WITHIN, Estimate, estimate
from components.spec.metrics import ELAPSED, FROM_STEP_TIME, PROGRAM_TIME, STEP_TIME, least_change
from components.store.campaign import Criterion
from components.store.experiment_result import Verdict

_LEAST_LOSS_CHANGE = 0.001
TIMES_A_STEP = (STEP_TIME, "step_time_mean_s", "step_time_p90_s", ELAPSED)


class AB:
    def __init__(self, a: str, b: str, criteria: Mapping[str, Criterion]) -> None:
        self.a, self.b, self._criteria = a, b, criteria
        self.pairs: list[tuple[Measurement, Measurement]] = []
        self.estimates: dict[str, Estimate] = {}

    def run(self, measure: Measure, max_pairs: int) -> "AB":
        while self._verdict_of_estimates() is Verdict.INCONCLUSIVE and len(self.pairs) < max_pairs:
            self.add_pair(measure)
            if len(self.pairs) >= FEWEST_PAIRS:
                names = self._measured()
                # The further metrics together may raise a quarter as many false alarms as the first.
                shares = {name: 0.25 / (len(names) - 1) for name in names[1:]} | {names[0]: 1.0}
                self.estimates = {
                    name: estimate(self.logarithms(name), self.criterion(name).tolerance, share=shares[name])
                    for name in names
                }
        return self

    def add_pair(self, measure: Measure) -> None:
        if len(self.pairs) % 2:
            b, a = measure_pair(measure, self.b, self.a)
        else:
            a, b = measure_pair(measure, self.a, self.b)
        self.pairs.append((a, b))

    @property
    def verdict(self) -> Verdict:
        found = self._verdict_of_estimates()
        return Verdict.INCONCLUSIVE if self.partly_measured and found is not Verdict.SLOWER else found

    @property
    def required(self) -> list[str]:
        return [name for name, each in self._criteria.items() if each.is_required]

    @property
    def partly_measured(self) -> list[str]:
        """The required metrics that some trials have, and that cannot be compared. No change in them is ruled out."""
        seen = {name for pair in self.pairs for trial in pair for name in trial.metrics}
        return [name for name in self.required if name in seen and name not in (ELAPSED, *self.estimates)]

    @property
    def leading(self) -> str:
        """The first metric that gives the verdict."""
        verdict, counted = self._verdict_of_estimates(), self._counted()
        return min(self.estimates, key=lambda name: (name not in counted, self.estimates[name].verdict is not verdict))

    @property
    def work_ratio(self) -> float:
        """How many times the work of A's step B's is."""
        works = zip(*(each.work for pair in self.pairs[:1] for each in pair), strict=True)
        ratio = next((b / a for a, b in works if a and b), 1.0)
        return 1.0 if math.isclose(ratio, 1, rel_tol=1e-6) else ratio

    def criterion(self, name: str) -> Criterion:
        own = self._criteria.get(name) or Criterion(lower_is_better=True, tolerance=self._largest_tolerance())
        if least_change(name) and self.values(name):
            share = least_change(name) / max(min(self.medians(name)), 1e-3)
            return own.model_copy(update={"tolerance": max(own.tolerance, share)})
        return own

    def logarithms(self, name: str) -> list[tuple[float, float]]:
        """A step's times are those for the same work."""
        sign = 1 if self.criterion(name).lower_is_better else -1
        work = self.work_ratio if name in TIMES_A_STEP else 1.0
        return [(sign * math.log(a), sign * math.log(b / work)) for a, b in self.values(name) if a > 0 and b > 0]

    def is_overruled(self, name: str) -> bool:
        """Whether the elapsed time rules out half of a change in the median step: time only moved between steps."""
        if name not in FROM_STEP_TIME or ELAPSED not in self.estimates or not self.values(STEP_TIME):
            return False
        own, (low, high) = self.estimates[name], self.estimates[ELAPSED].interval
        half = own.change * self.medians(STEP_TIME)[0] / self.medians(ELAPSED)[0] / 2
        return own.verdict is not Verdict.SAME and (half > max(high, 0) or half < min(low, 0))

    def values(self, name: str) -> list[tuple[float, float]]:
        return [(a.metrics[name], b.metrics[name]) for a, b in self.pairs if name in a.metrics and name in b.metrics]

    def medians(self, name: str) -> tuple[float, float]:
        a, b = map(median, zip(*self.values(name), strict=True))
        return a, b

    def loss_differs(self) -> bool:
        """Whether the sides' final losses lie further apart than either side's own do."""
        if len(values := self.values("final_loss")) < 2:
            return False
        a, b = self.medians("final_loss")
        spread = max(max(side) - min(side) for side in zip(*values, strict=True))
        return abs(b - a) > max(2 * spread, _LEAST_LOSS_CHANGE * abs(a))

    def _verdict_of_estimates(self) -> Verdict:
        verdicts = {self.estimates[name].verdict for name in self._counted()}
        worst_first = (Verdict.SLOWER, Verdict.INCONCLUSIVE, Verdict.FASTER, Verdict.SAME)
        return min(verdicts, key=worst_first.index, default=Verdict.INCONCLUSIVE)

    def _counted(self) -> list[str]:
        standing = [name for name in self.estimates if not self.is_overruled(name)]
        return [name for name in standing if self._counts(name, self.estimates[name])] or standing

    def _counts(self, name: str, found: Estimate) -> bool:
        criterion = self.criterion(name)
        most = max(SAME_WITHIN, criterion.tolerance)
        if name == ELAPSED and found.verdict is Verdict.INCONCLUSIVE:  # It need not show more than that B is no slower.
            return found.interval[1] > most
        return criterion.is_required or found.verdict is Verdict.SLOWER or found.change > most

    def _measured(self) -> list[str]:
        names = [name for name in self._criteria if len(self.logarithms(name)) == len(self.pairs)]
        is_spare = PROGRAM_TIME not in self.required and (ELAPSED in names or ELAPSED not in self._criteria)
        return [name for name in names if not (name == PROGRAM_TIME and is_spare)] or [PROGRAM_TIME]

    def _largest_tolerance(self) -> float:
        return max(each.tolerance for each in self._criteria.values())
