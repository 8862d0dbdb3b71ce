"""The stored result of an experiment: format 1."""

from enum import StrEnum

from pydantic import Field

from components.core.outcome import Outcome
from components.store.result import FORMAT, Change, Commit, Stored


class Verdict(StrEnum):
    """Of an A/B, what B is. A bisection has `found` a commit, or is `inconclusive`."""

    SLOWER = "slower"
    FASTER = "faster"
    SAME = "same"
    FAILED = "failed"
    FOUND = "found"
    INCONCLUSIVE = "inconclusive"


_EXIT_CODES = {Verdict.SLOWER: 3, Verdict.FAILED: 1, Verdict.INCONCLUSIVE: 5}


class MetricChange(Stored):
    a: float  # The median of its trials.
    b: float
    verdict: Verdict
    change: float  # A fraction. Positive is worse, also where more is better.
    interval: tuple[float, float]
    lower_is_better: bool = True


class TrialResult(Stored):
    run_id: str
    variant: str  # `a`, `b` or a commit.
    outcome: Outcome
    metrics: dict[str, float] = Field(default_factory=dict)  # Those that are compared.


class Culprit(Stored):
    commit: Commit
    parent: str  # The commit against which it was confirmed.
    change: float | None = None  # None if it broke the benchmark.
    interval: tuple[float, float] | None = None


class Spending(Stored):
    trials: int
    host_hours: float
    cost: float | None = None  # None without hardware.price_per_host_hour.


class ExperimentResult(Stored):
    format: int = FORMAT
    experiment_id: str
    kind: str
    name: str
    verdict: Verdict
    reason: str
    interrupted: Outcome | None = None  # `cancelled` or `unavailable`, if it ended early and can be resumed.
    change: float | None = None
    interval: tuple[float, float] | None = None
    pairs: int = 0
    metrics: dict[str, MetricChange] = Field(default_factory=dict)
    loss_differs: bool = False
    culprit: str | None = None  # The one with the largest change.
    culprits: list[Culprit] = Field(default_factory=list)
    candidates: list[str] = Field(default_factory=list)  # The culprits, and every commit that may yet be one.
    skipped: list[str] = Field(default_factory=list)
    changes: list[Change] = Field(default_factory=list)  # From A to B.
    same_machines: bool | None = None
    trials: list[TrialResult] = Field(default_factory=list)
    spent: Spending
    notes: list[str] = Field(default_factory=list)
    report: str = ""

    @property
    def exit_code(self) -> int:
        return self.interrupted.exit_code if self.interrupted else _EXIT_CODES.get(self.verdict, 0)

    @property
    def state(self) -> str:
        return self.interrupted or self.verdict
