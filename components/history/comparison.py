"""The `comparison` of a stored result: how the run stood against its limits and its history."""

from typing import Any, Literal

from pydantic import Field, ValidationError

from components.store.result import Result, Stored


class Limit(Stored):
    metric: str
    kind: Literal["min", "max"]
    limit: float
    value: float
    kept: bool


class Change(Stored):
    what: str
    before: str
    after: str
    at_first_bad: str | None = None  # Where the first bad run had another value than this run.


class Mark(Stored):
    """One run in a trend."""

    run: str
    time: str
    value: float
    status: str
    band: tuple[float, float] | None = None
    starts: str | None = None  # The status of the change that began at this run.


class Standing(Stored):
    """The fields of tracker.Finding, and what a report needs to explain them."""

    status: str
    sentence: str
    value: float
    baseline_runs: int
    baseline: float | None = None
    noise: float | None = None
    band: tuple[float, float] | None = None
    change: float | None = None
    interval: tuple[float, float] | None = None
    change_runs: int = 1
    since: str | None = None
    last_good: str | None = None
    trend: list[Mark] = Field(default_factory=list)


class Comparison(Stored):
    key: str | None = None
    limits: list[Limit] = Field(default_factory=list)
    metrics: dict[str, Standing] = Field(default_factory=dict)
    changed_since: str | None = None  # The run that `changes` are counted from.
    changes: list[Change] = Field(default_factory=list)
    reset: list[Change] = Field(default_factory=list)  # What made this run the first of a new baseline.

    @classmethod
    def of(cls, result: Result) -> "Comparison":
        """Empty if a later release has stored something else there: the rest of the result can still be shown."""
        try:
            return cls.model_validate(result.comparison)
        except ValidationError:
            return cls()

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)
