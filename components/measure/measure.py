"""A run's result before it is judged: what happened, and the figures, from the store alone."""

import statistics
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

from components.blobs.base import DamagedError, is_remote
from components.contracts.logs import LogLine
from components.contracts.result import AttemptResult, Environment, HardwareResult, HostResult, Result, TimeParts
from components.core.outcome import Outcome
from components.core.text import name_hosts
from components.measure.goodput import is_written_in_bursts, split_time, tells_of_all_steps
from components.measure.host_logs import HostLogs, LogSource, read_host_logs
from components.measure.metrics import reported_metrics, run_metrics
from components.measure.process_logs import ProcessLog
from components.measure.series import Series
from components.measure.step_times import Hosts, build_series, steady, step_timing
from components.measure.stragglers import find_stragglers
from components.measure.transport import TransportWatch
from components.measure.validity import impossible_times, last_step, log_gaps, step_count_notes, why_invalid
from components.runs.attempts import Attempt, Cause, End, HostEnd, Start, started_attempts
from components.runs.logs import last_line_at, whole_log
from components.runs.run import Run
from components.spec.credentials import shown_spec
from components.workloads.base import Workload
from components.workloads.compiler_flags import recorded_flags
from components.workloads.registry import open_workload
from trainer import __version__

Ended = Sequence[tuple[Attempt, Start, End]]

_CUT_SHORT = "The log of {} in attempt {} may lack its last lines: reading on would have kept the hosts running."
_IN_BURSTS = (
    "The step lines arrived in bursts, so goodput and first_step_s are not known. "
    "Flush each line, in any pipe too, as `stdbuf -oL` does."
)


def timestamp(unix_time: float) -> str:
    return datetime.fromtimestamp(unix_time, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def unmeasured(run: Run) -> Result:
    """The result as far as the ledger tells it, without reading a log."""
    return _from_ledger(run, _ended_attempts(run))


def _from_ledger(run: Run, ended: Ended) -> Result:
    spec, image = run.spec, run.image()
    outcome, reason = _ending(run, ended)
    return Result(
        name=spec.name,
        run_id=run.id,
        outcome=outcome,
        reason=reason,
        restarts=max(0, len(ended) - 1),
        started_at=timestamp(run.opening.at),
        ended_at=timestamp(time.time()),
        drill=bool(spec.faults),
        notes=run.warnings(),
        report=run.uri("report.html"),
        environment=Environment.model_validate(
            {"meshmark": __version__}
            | ({"image": image.ref} if image and image.ref else {})
            | (image.environment if image else {})
            | recorded_flags(run.spec)
            | run.found_by_checks()
        ),
        hardware=HardwareResult(**spec.machines.to_json()),
        hosts=[HostResult(host=host) for host in range(spec.machines.total_hosts)],
        attempts=[
            AttemptResult(
                attempt=attempt.number,
                started_at=timestamp(start.at),
                ended_at=timestamp(end.at),
                cause=end.cause,
                reason=end.reason,
                hosts=end.blamed,
            )
            for attempt, start, end in ended
        ],
        spec=shown_spec(spec),
    )


def measure(run: Run) -> tuple[Result, Series]:
    ended = _ended_attempts(run)
    result = _from_ledger(run, ended)
    if not ended:
        return result, Series()
    workload, machines = open_workload(run.spec), run.spec.machines
    expected, finished = workload.expectations, ended[-1][2].cause is Cause.FINISHED
    transport = TransportWatch(run.spec)
    read = _read_logs(run, ended, transport)
    hosts = read.hosts
    series = build_series(hosts, expected.warmup_steps)
    metrics = run_metrics(hosts, series, expected, machines) | read.metrics
    if read.bad_loss:
        metrics.pop("final_loss", None)
    start, end = ended[0][1].at, max(ended[0][1].at, ended[-1][2].at)
    unread = _unread(ended)
    cut = {host for each in unread.values() for host in each}
    timed_host = min(range(len(hosts)), key=lambda host: (*_incompleteness(hosts[host]), host in cut))
    parts = split_time(hosts[timed_host], {attempt.number: began.at for attempt, began, _ in ended}, end)
    held_s = end - start - parts["waiting"]
    impossible = impossible_times(series, expected, held_s=held_s)
    in_bursts = not (impossible or expected.writes_records) and is_written_in_bursts(hosts[timed_host], parts)
    knows_time = not (in_bursts or timed_host in cut) and tells_of_all_steps(
        hosts[timed_host], expected, finished=finished
    )
    metrics["wall_time_s"] = end - start
    if in_bursts:
        metrics.pop("first_step_s", None)
    if knows_time and series.steps and end > start:
        metrics["goodput"] = parts["productive"] / (end - start)
    metrics |= _cost(run, metrics, held_s=held_s)
    host_results = [_host_result(host, logs, series, ended[-1][2]) for host, logs in enumerate(hosts)]
    stragglers = find_stragglers(series, host_results)
    changes: dict[str, Any] = {
        "metrics": metrics,
        "time": TimeParts(**parts) if knows_time and expected.reports_steps else TimeParts(),
        "hosts": host_results,
        "stragglers": sorted(stragglers),
        "notes": [
            *impossible,
            *([read.bad_loss] if read.bad_loss and result.outcome is not Outcome.PASSED else []),
            *read.notes,
            *step_count_notes(hosts),
            *([_IN_BURSTS] if in_bursts else []),
            *result.notes,
            *(_CUT_SHORT.format(name_hosts(each), number) for number, each in unread.items()),
            *log_gaps(hosts, expected, finished=finished),
            *stragglers.values(),
        ],
        "environment": Environment.model_validate(
            _environment(run, hosts, workload, metrics)
            | _nodes(ended[-1][2])
            | result.environment.to_json()
            | transport.environment
        ),
    }
    if result.outcome is Outcome.PASSED:
        invalid = transport.fallback or read.bad_loss
        invalid = invalid or why_invalid(hosts, series, expected, metrics, advice=read.advice)
        changes["outcome"] = Outcome.INVALID if invalid else Outcome.PASSED
        changes["reason"] = invalid or _success(len(hosts), metrics, result.restarts)
    return result.model_copy(update=changes), series


def _ended_attempts(run: Run) -> Ended:
    return [
        (attempt, start, _dated(attempt, end)) for attempt, start in started_attempts(run) if (end := attempt.end())
    ]


def _dated(attempt: Attempt, end: End) -> End:
    """An attempt that was closed long after its hosts had gone ended with their last sign of life."""
    if (idle := attempt.idle()) is None:
        return end
    last_at = idle.at
    with suppress(DamagedError):
        for host in range(attempt.run.spec.machines.total_hosts):
            last_at = max(last_at, last_line_at(attempt, host))
    return end.model_copy(update={"at": min(end.at, last_at)})


def _ending(run: Run, ended: Ended) -> tuple[Outcome, str]:
    """The first thing that went wrong, if anything did."""
    last = ended[-1][2] if ended else None
    if last and last.outcome not in (None, Outcome.PASSED):
        return Outcome(last.outcome), last.reason
    # A pipeline step that was lost does not spoil the measurement of a gang that finished all the same.
    if (halt := run.halted()) and not (last and last.outcome and halt.outcome is Outcome.UNAVAILABLE):
        return halt.outcome, halt.reason
    if last and last.outcome:
        return last.outcome, last.reason
    return Outcome.UNAVAILABLE, "The run was evaluated before its gang had ended."


def _incompleteness(logs: Sequence[ProcessLog]) -> tuple[int, int, bool]:
    return -sum(len(log.steps) for log in logs), sum(log.missing for log in logs), not logs[-1].summary


def _unread(ended: Ended) -> dict[int, list[int]]:
    """By attempt, the hosts whose logs were cut short."""
    return {attempt.number: gone.unread for attempt, _, _ in ended if (gone := attempt.gone()) and gone.unread}


def _read_logs(run: Run, ended: Ended, transport: TransportWatch) -> HostLogs:
    def lines(attempt: Attempt, host: int) -> Iterable[LogLine]:
        return transport.watching(host, whole_log(attempt, host))

    sources = [
        [LogSource(each.number, partial(lines, each, host), _host_end(end, host).started_at) for each, _, end in ended]
        for host in range(run.spec.machines.total_hosts)
    ]
    # With a bucket, the time goes into waiting.
    return read_host_logs(run.spec, sources, threads=32 if is_remote(run.uri()) else 1)


def _host_end(end: End, host: int) -> HostEnd:
    return end.hosts[host] if host < len(end.hosts) else HostEnd()


def _host_result(host: int, logs: Sequence[ProcessLog], series: Series, end: End) -> HostResult:
    metrics = reported_metrics(logs)
    if seconds := steady(series.host_seconds[host], series):
        metrics["step_time_s"] = statistics.median(seconds)
    facts = _host_end(end, host)
    return HostResult(
        host=host, where=facts.where, exit_code=facts.exit_code, last_step=last_step(logs), metrics=metrics
    )


def _environment(run: Run, hosts: Hosts, workload: Workload, metrics: dict[str, float]) -> dict[str, Any]:
    environment: dict[str, Any] = {}
    for logs in reversed(hosts):  # Host 0 has the last word.
        for log in logs:
            environment |= log.environment
    # Hosts wait for each other, so one slower processor among them matters.
    if processors := {name for logs in hosts if (name := logs[-1].environment.get("processor"))}:
        environment["processor"] = "; ".join(sorted(processors))
    if not workload.expectations.writes_records and (timing := step_timing(hosts)):
        environment["step_timing"] = timing
    if workload.expectations.flop_rule:
        environment["flop_rule"] = workload.expectations.flop_rule
    if "mfu" in metrics:
        environment["mfu_basis"] = (
            "datasheet peak" if run.spec.machines.peak_flops_per_device else "measured matmul rate"
        )
    return environment


def _nodes(end: End) -> dict[str, Any]:
    return {"nodes": sorted(names)} if (names := {host.node for host in end.hosts if host.node}) else {}


def _cost(run: Run, metrics: dict[str, float], *, held_s: float) -> dict[str, float]:
    if (price := run.spec.hardware.price_per_host_hour) is None:
        return {}
    each_second = price * run.spec.machines.total_hosts / 3600
    cost = {"cost": each_second * held_s}
    if "tokens_per_s" in metrics:
        cost["cost_per_million_tokens"] = each_second * 1e6 / metrics["tokens_per_s"]
    return cost


def _success(hosts: int, metrics: dict[str, float], restarts: int) -> str:
    who = "1 host" if hosts == 1 else f"{hosts} hosts"
    if "step_time_s" in metrics:
        what = f"trained at {metrics['step_time_s']:.4g} s a step"
    else:
        what = f"agreed on an all-reduce of {metrics['psum']:g}" if "psum" in metrics else "finished"
    after = f", after {restarts} restart{'s' if restarts > 1 else ''}" if restarts else ""
    return f"{who} {what}{after}."
