"""A run's result before it is judged: what happened, and the figures, from the store alone."""

import statistics
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from components.concealment import shown_spec
from components.evaluation.goodput import is_written_in_bursts, split_time, tells_of_all_steps
from components.evaluation.lives import Life, read_lives, share_stride
from components.evaluation.metrics import Hosts, build_series, reported_metrics, run_metrics, steady
from components.evaluation.series import Series
from components.evaluation.validity import impossible_times, last_step, log_gaps, recounts, why_invalid
from components.outcome import Outcome
from components.store.result import AttemptResult, HostResult, Result
from components.store.runs import Run
from components.supervision.attempts import Attempt, Cause, End, HostEnd, Start, started_attempts
from components.supervision.logs import stored_lines
from components.text import name_hosts
from components.workloads.base import Workload, open_workload
from components.workloads.parsers import wanted_lines
from components.workloads.stragglers import find_stragglers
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
        environment={"meshmark": __version__}
        | ({"image": image.ref} if image and image.ref else {})
        | (image.environment if image else {}),
        hardware=spec.machines.to_json(),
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
    hosts = _read_hosts(ended, workload, machines.total_hosts)
    series = build_series(hosts, expected.warmup_steps)
    metrics = run_metrics(hosts, series, expected, machines)
    start, end = ended[0][1].at, max(ended[0][1].at, ended[-1][2].at)
    unread = _unread(ended)
    cut = {host for each in unread.values() for host in each}
    witness = min(range(len(hosts)), key=lambda host: (*_incompleteness(hosts[host]), host in cut))
    parts = split_time(hosts[witness], {attempt.number: began.at for attempt, began, _ in ended}, end)
    held_s = end - start - parts["waiting"]
    impossible = impossible_times(series, expected, held_s=held_s)
    in_bursts = not (impossible or expected.speaks_records) and is_written_in_bursts(hosts[witness], parts)
    knows_time = not (in_bursts or witness in cut) and tells_of_all_steps(hosts[witness], expected, finished=finished)
    metrics["wall_time_s"] = end - start
    if in_bursts:
        metrics.pop("first_step_s", None)
    if knows_time and series.steps and end > start:
        metrics["goodput"] = parts["productive"] / (end - start)
    metrics |= _cost(run, metrics, held_s=held_s)
    host_results = [_host_result(host, lives, series, ended[-1][2]) for host, lives in enumerate(hosts)]
    stragglers = find_stragglers(series, host_results)
    changes: dict[str, Any] = {
        "metrics": metrics,
        "time": parts if knows_time and expected.reports_steps else {},
        "hosts": host_results,
        "stragglers": sorted(stragglers),
        "notes": [
            *impossible,
            *recounts(hosts),
            *([_IN_BURSTS] if in_bursts else []),
            *result.notes,
            *(_CUT_SHORT.format(name_hosts(each), number) for number, each in unread.items()),
            *log_gaps(hosts, expected, finished=finished),
            *stragglers.values(),
        ],
        "environment": _environment(run, hosts, workload, metrics) | result.environment,
    }
    if result.outcome is Outcome.PASSED:
        section = run.spec.workload
        wanted = wanted_lines(section.parser, section.pattern) if section.kind == "command" else ""
        invalid = why_invalid(hosts, series, expected, metrics, wanted=wanted)
        changes["outcome"] = Outcome.INVALID if invalid else Outcome.PASSED
        changes["reason"] = invalid or _success(len(hosts), metrics, result.restarts)
    return result.model_copy(update=changes), series


def _ended_attempts(run: Run) -> Ended:
    return [(attempt, start, end) for attempt, start in started_attempts(run) if (end := attempt.end())]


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


def _incompleteness(lives: Sequence[Life]) -> tuple[int, int, bool]:
    return -sum(len(life.steps) for life in lives), sum(life.missing for life in lives), not lives[-1].summary


def _unread(ended: Ended) -> dict[int, list[int]]:
    """By attempt, the hosts whose logs were cut short."""
    return {attempt.number: gone.unread for attempt, _, _ in ended if (gone := attempt.gone()) and gone.unread}


def _read_hosts(ended: Ended, workload: Workload, count: int) -> Hosts:
    def read(host: int) -> list[Life]:
        lives = [
            life
            for attempt, _, end in ended
            for life in read_lives(
                stored_lines(attempt, host), workload, attempt.number, _host_end(end, host).started_at
            )
        ]
        share_stride(lives)
        return lives

    if "://" not in ended[0][0].run.uri():
        return [read(host) for host in range(count)]
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(32) as pool:  # With a bucket, the time goes into waiting.
        return list(pool.map(read, range(count)))


def _host_end(end: End, host: int) -> HostEnd:
    return end.hosts[host] if host < len(end.hosts) else HostEnd()


def _host_result(host: int, lives: Sequence[Life], series: Series, end: End) -> HostResult:
    metrics = reported_metrics(lives)
    if seconds := steady(series.host_seconds[host], series):
        metrics["step_time_s"] = statistics.median(seconds)
    facts = _host_end(end, host)
    return HostResult(
        host=host, where=facts.where, exit_code=facts.exit_code, last_step=last_step(lives), metrics=metrics
    )


def _environment(run: Run, hosts: Hosts, workload: Workload, metrics: dict[str, float]) -> dict[str, Any]:
    environment: dict[str, Any] = {}
    for lives in reversed(hosts):  # Host 0 has the last word.
        for life in lives:
            environment |= life.environment
    if workload.expectations.flop_rule:
        environment["flop_rule"] = workload.expectations.flop_rule
    if "mfu" in metrics:
        environment["mfu_basis"] = (
            "datasheet peak" if run.spec.machines.peak_flops_per_device else "measured matmul rate"
        )
    return environment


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
