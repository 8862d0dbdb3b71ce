"""The stored result of a run: format 1."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from components.outcome import Outcome

FORMAT = 1


class Stored(BaseModel):
    """Keeps fields that it does not know, so that a file from a later release opens whole."""

    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)


class HostResult(Stored):
    host: int
    where: str = ""
    exit_code: int | None = None
    last_step: int = 0
    metrics: dict[str, float] = Field(default_factory=dict)


class AttemptResult(Stored):
    attempt: int
    started_at: str
    ended_at: str
    cause: str
    reason: str
    hosts: list[int] = Field(default_factory=list)  # Those that the reason blames.


class Result(Stored):
    format: int = FORMAT
    name: str
    run_id: str
    outcome: Outcome
    reason: str
    restarts: int = 0
    started_at: str  # ISO 8601, in UTC.
    ended_at: str
    drill: bool = False
    metrics: dict[str, float] = Field(default_factory=dict)
    time: dict[str, float] = Field(default_factory=dict)  # Seconds; the parts add up to metrics["wall_time_s"].
    notes: list[str] = Field(default_factory=list)
    comparison: dict[str, Any] = Field(default_factory=dict)  # How the run stands against its history.
    report: str = ""
    environment: dict[str, Any] = Field(default_factory=dict)
    hardware: dict[str, Any] = Field(default_factory=dict)
    hosts: list[HostResult] = Field(default_factory=list)
    attempts: list[AttemptResult] = Field(default_factory=list)
    spec: dict[str, Any] = Field(default_factory=dict)  # Plain data, so that it opens whatever the spec becomes.
