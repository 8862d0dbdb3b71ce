"""`gate.unchanged`: holding a metric near its baseline, in both directions."""

from dataclasses import dataclass, field
from statistics import median

from components.gate.finding import Finding
from components.gate.thresholds import ANCHOR_RUNS
from components.store.result import Status


@dataclass(kw_only=True)
class UnchangedTracker:
    """The baseline is the median of the first runs that passed. The user has said what counts, so noise does not."""

    allowed: float
    min_runs: int = 5

    baseline: list[float] = field(default_factory=list)
    accepted: bool = False  # An accepted run is a baseline by itself.
    first_bad: str | None = None
    last_good: str | None = None

    def observe(self, run: str, value: float) -> Finding:
        """Judges a run, whose value is finite, and remembers it."""
        if self.accepted or len(self.baseline) >= self.min_runs:
            finding = self._judge(run, value)
        else:
            finding = Finding(status=Status.LEARNING, value=value, baseline_runs=len(self.baseline))
        if finding.status is Status.REGRESSED:
            self.first_bad = finding.since
        else:
            self.baseline, self.first_bad, self.last_good = [*self.baseline, value][:ANCHOR_RUNS], None, run
        return finding

    def accept(self, run: str, value: float) -> Finding:
        self.baseline, self.accepted, self.first_bad, self.last_good = [value], True, None, run
        return Finding(status=Status.ACCEPTED, value=value, baseline_runs=0, since=run)

    def _judge(self, run: str, value: float) -> Finding:
        centre = median(self.baseline)
        reach = self.allowed * abs(centre)
        has_left = not centre - reach <= value <= centre + reach
        return Finding(
            status=Status.REGRESSED if has_left else Status.RECOVERED if self.first_bad else Status.STEADY,
            value=value,
            baseline_runs=len(self.baseline),
            baseline=centre,
            band=(centre - reach, centre + reach),
            detectable=self.allowed,
            change=(value - centre) / abs(centre) if centre else None,
            since=(self.first_bad or run) if has_left else None,
            last_good=self.last_good if has_left else None,
            allowed=self.allowed,
        )
