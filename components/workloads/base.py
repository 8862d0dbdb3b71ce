"""What the rest of meshmark needs to know about a workload."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from components.targets.base import Finding, LogLine
from trainer.records import Record

if TYPE_CHECKING:
    from components.spec.model import Spec


@dataclass(frozen=True)
class Program:
    argv: tuple[str, ...]
    env: dict[str, str] = field(default_factory=dict)  # The spec's `env` goes on top.


@dataclass(frozen=True, kw_only=True)
class Expectations:
    """What a healthy run of this workload reports."""

    speaks_records: bool  # It sends heartbeats, says when it has joined, and ends with a summary.
    reports_steps: bool
    only_host_0: bool = False
    steps: int | None = None
    stop_at_step: int | None = None  # For a program that would go on: the step after which supervision ends it.
    warmup_steps: int = 0
    tokens_per_step: float | None = None  # Over all hosts.
    flops_per_step: float | None = None  # Over all hosts.
    flop_rule: str | None = None


class Workload(Protocol):
    expectations: Expectations

    def program(self, *, run_uri: str, attempt: int) -> Program:
        """What every host runs. Checkpoints belong under `run_uri`/checkpoints."""

    def parse(self, line: LogLine) -> Record | None:
        """The record in a log line, if any."""

    def describe(self) -> dict[str, Any]:
        """Further keys for `meshmark plan`, such as `model`. A list under `warnings` is shown as warnings."""

    def check(self) -> list[Finding]:
        """What can be known to go wrong before the hosts start, such as missing data."""

    def host_memory(self) -> int:
        """Roughly how many bytes of main memory one host needs, or 0 if that is unknown."""


def open_workload(spec: "Spec") -> Workload:
    if spec.workload.kind == "command":
        from components.workloads.command import Command

        return Command(spec, spec.workload)
    from components.workloads.builtin import Builtin

    return Builtin(spec, spec.workload)
