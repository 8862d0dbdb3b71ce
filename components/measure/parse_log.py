"""What a run would make of a saved log."""

from dataclasses import dataclass, replace
from pathlib import Path

from components.core.outcome import Outcome
from components.measure.host_logs import LogSource, read_host_logs
from components.measure.metrics import run_metrics
from components.measure.saved_log import SavedLog
from components.measure.step_times import build_series, step_timing
from components.measure.validity import last_step, why_invalid
from components.spec.model import Spec
from components.workloads.registry import open_workload

_NO_TIMES = (
    "These steps are timed by the arrival of their lines, and the log has no times, so only a run can give a step "
    "time. `meshmark logs --timestamps` and `kubectl logs --timestamps` keep the times."
)


@dataclass(frozen=True, kw_only=True)
class ParsedLog:
    outcome: Outcome
    reason: str
    reports: int  # How many lines gave a step.
    first_step: int | None
    last_step: int | None
    step_timing: str | None
    metrics: dict[str, float]
    notes: list[str]


def parse_log(path: Path, spec: Spec) -> ParsedLog:
    """The log may be part of a run's, so stopping short of `workload.steps` is only noted."""
    log, expected = SavedLog(path), open_workload(spec).expectations
    read = read_host_logs(spec, [[LogSource(0, log.lines, None)]])
    series = build_series(read.hosts, expected.warmup_steps)
    timing, reached = step_timing(read.hosts), last_step(read.hosts[0])
    metrics, notes = run_metrics(read.hosts, series, expected, spec.machines) | read.metrics, list(read.notes)
    invalid = read.bad_loss
    if invalid:
        metrics.pop("final_loss", None)
    if timing == "arrival" and not log.has_times:
        notes.append(_NO_TIMES)
    elif expected.reports_steps and not series.steps:
        invalid = f"No line gives a step. {read.advice(0)}"
    elif not invalid:
        invalid = why_invalid(read.hosts, series, replace(expected, steps=None), metrics, advice=read.advice)
    if series.steps and expected.steps and reached + read.hosts[0][-1].stride < expected.steps:
        notes.append(f"The log ends at step {reached}. A run that exits there, short of workload.steps, is invalid.")
    if log.has_other_hosts:
        notes.append(f"Only the lines of {log.label} were read. `meshmark logs RUN --host N` prints another's.")
    found = f"Steps {series.steps[0]} to {reached} were read." if series.steps else "No steps are looked for."
    return ParsedLog(
        outcome=Outcome.INVALID if invalid else Outcome.PASSED,
        reason=invalid or found,
        reports=len(series.steps),
        first_step=series.steps[0] if series.steps else None,
        last_step=reached if series.steps else None,
        step_timing=timing,
        metrics=metrics,
        notes=notes,
    )
