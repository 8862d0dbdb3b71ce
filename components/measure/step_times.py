"""The step time of a run: each step's, and their median, mean and 90th percentile."""

import math
import statistics
from array import array
from bisect import bisect_left
from collections.abc import Iterator, Sequence

from components.measure.process_logs import ProcessLog
from components.measure.series import Series

Hosts = Sequence[Sequence[ProcessLog]]


def build_series(hosts: Hosts, warmup_steps: int) -> Series:
    """Rows are shared with the logs where they can be, since a long run has millions of steps."""
    stepped = [[log for log in logs if log.steps] for logs in hosts]
    every = [log for logs in stepped for log in logs]
    if not every:
        return Series(host_seconds=[()] * len(hosts), own_seconds=[()] * len(hosts))
    steps = every[0].steps
    if any(log.steps != steps for log in every):
        steps = array("q", sorted({step for log in every for step in log.steps}))
    warmup = bytearray(len(steps))
    for step in {step for logs in stepped for step in _cold_steps(logs, warmup_steps)}:
        warmup[bisect_left(steps, step)] = True
    host_seconds = [_row(steps, logs, "seconds") for logs in stepped]
    loss, *others = (_row(steps, logs, "loss") for logs in stepped if logs)
    for other in others if any(map(math.isnan, loss)) else ():
        loss = array("d", (first if first == first else second for first, second in zip(loss, other, strict=True)))
    rows = [row for row, logs in zip(host_seconds, stepped, strict=True) if logs]
    if every[0].by_arrival and len(rows) > 1:
        # The latest of several arrivals would measure their jitter, so one host speaks for all steps.
        slowest = max(rows, key=lambda row: statistics.median(_steady(row, warmup) or [0.0]))
    else:
        slowest = _slowest(rows)
    return Series(
        steps=steps,
        warmup=warmup,
        loss=loss,
        seconds=slowest,
        host_seconds=host_seconds,
        own_seconds=[_row(steps, logs, "own_seconds") for logs in stepped] if every[0].own_seconds else [],
    )


def _cold_steps(logs: Sequence[ProcessLog], warmup_steps: int) -> set[int]:
    cold = set[int]()
    for log in logs:
        cold = (cold.difference(log.steps) if cold else cold).union(log.steps[:warmup_steps], log.unsteady)
    return cold


def _row(steps: Sequence[int], logs: Sequence[ProcessLog], column: str) -> Sequence[float]:
    """One host's value for each of `steps`. That of a later log replaces an earlier one."""
    row: array[float]
    if len(logs) == 1 and len(row := getattr(logs[0], column)) == len(steps):
        return row
    row = array("d", [math.nan]) * len(steps)
    for log in logs:
        for step, value in zip(log.steps, getattr(log, column), strict=False):
            row[bisect_left(steps, step)] = value
    return row


def _slowest(rows: Sequence[Sequence[float]]) -> Sequence[float]:
    slowest = rows[0]
    for row in rows[1:]:
        # A comparison with NaN is false, so a missing time never replaces a real one.
        slowest = array("d", (new if new > old or old != old else old for old, new in zip(slowest, row, strict=True)))
    return slowest


def steady(seconds: Sequence[float], series: Series) -> Sequence[float]:
    """The values of one row that come after warm-up."""
    return _steady(seconds, series.warmup)


def _steady(seconds: Sequence[float], warmup: Sequence[int]) -> Sequence[float]:
    return array("d", (value for value, cold in zip(seconds, warmup, strict=True) if not cold and value == value))


def weighted(seconds: Sequence[float], series: Series) -> Iterator[tuple[int, float]]:
    """Each value after warm-up, after the number of steps that it stands for: those since the value before."""
    last = series.steps[0] - 1 if series.steps else 0
    for step, value, cold in zip(series.steps, seconds, series.warmup, strict=True):
        if value == value and not cold:
            yield step - last, value
        if value == value or cold:
            last = step


def step_time(hosts: Hosts, series: Series) -> tuple[float | None, int]:
    """The median after warm-up, and how many steps it rests on. A summary stands in where the logs have lost more."""
    summaries = [logs[-1].summary for logs in hosts if logs and logs[-1].summary]
    fullest = max(summaries, key=lambda summary: summary.measured_steps, default=None)
    if fullest and fullest.measured_steps > series.measured and "step_time_s" in fullest.metrics:
        return fullest.metrics["step_time_s"], fullest.measured_steps
    return series.median, series.measured


def step_timing(hosts: Hosts) -> str | None:
    first = next((log for logs in hosts for log in logs if log.steps), None)
    return None if first is None else "arrival" if first.by_arrival else "reported"


def spread_of_steps(series: Series) -> dict[str, float]:
    """Each is the slowest host's. Hosts' long and short steps need not coincide, so steps are not combined."""
    means, percentiles = [], []
    for row in series.host_seconds:
        steps, seconds = 0, 0.0
        for count, each in weighted(row, series):
            steps, seconds = steps + count, seconds + count * each
        if steps:
            means.append(seconds / steps)
            percentiles.append(_ninetieth(steady(row, series)))
    return {"step_time_mean_s": max(means), "step_time_p90_s": max(percentiles)} if means else {}


def _ninetieth(values: Sequence[float]) -> float:
    """The lower of two ranks, so that a checkpoint in every tenth step has no part in it."""
    return sorted(values)[9 * (len(values) - 1) // 10]
