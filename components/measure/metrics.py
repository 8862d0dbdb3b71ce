"""The figures of a run, from its hosts' logs. What was not measured is left out."""

import math
from collections.abc import Iterator, Sequence

from components.measure.process_logs import ProcessLog, is_same_work, last_process, main_step_time, median_time
from components.measure.series import Series
from components.measure.step_times import Hosts, spread_of_steps, step_time
from components.spec.hardware.resolve import Hardware
from components.workloads.base import MIN_MEASURED_STEPS, Expectations


def reported_metrics(logs: Sequence[ProcessLog]) -> dict[str, float]:
    """What one host measured itself, the newest value of each."""
    return {name: value for log in logs for name, value in log.metrics.items() if math.isfinite(value)}


def run_metrics(hosts: Hosts, series: Series, expected: Expectations, machines: Hardware) -> dict[str, float]:
    metrics: dict[str, float] = {}
    for logs in hosts:
        for name, value in reported_metrics(logs).items():
            metrics[name] = (
                max(value, metrics.get(name, value)) if name.startswith("peak_") else metrics.get(name, value)
            )
    metrics = {name: value for name, value in metrics.items() if name != "step_time_s" and not name.startswith("host_")}
    metrics |= _first_step(hosts)
    rows = _losses(hosts, series, expected.warmup_steps)
    initial = next((value for row in rows for value in row if math.isfinite(value)), None)
    if initial is not None:
        if series.steps[0] <= 1 or not expected.writes_records:
            metrics.setdefault("initial_loss", initial)
        metrics.setdefault("final_loss", next(_last_first(rows)))
    seconds, count = step_time(hosts, series)
    if seconds and count >= MIN_MEASURED_STEPS:
        metrics["step_time_s"] = seconds
        metrics |= spread_of_steps(series) if count == series.measured else {}
        metrics |= _rates(seconds, expected, machines, metrics.get("matmul_tflops_per_device"))
    return {name: value for name, value in metrics.items() if math.isfinite(value)}


def _losses(hosts: Hosts, series: Series, warmup_steps: int) -> list[Sequence[float]]:
    """By step. Where a program counted its steps again, as it printed them, without an evaluation's."""
    logs = next((logs for logs in hosts if logs[-1].is_recount), None)
    if logs is None:
        return [series.loss]
    main = main_step_time(last_process(logs), warmup_steps)
    return [log.loss for log in logs if log.steps and is_same_work(main, median_time(log.seconds))]


def _last_first(rows: Sequence[Sequence[float]]) -> Iterator[float]:
    return (value for row in reversed(rows) for value in reversed(row) if math.isfinite(value))


def _first_step(hosts: Hosts) -> dict[str, float]:
    """From the first log that got there, since later ones restore a checkpoint and may find a warm cache."""
    firsts = [next((log for log in logs if log.steps), None) for logs in hosts]
    times = [
        log.ended_at[0] - log.started_at
        for log in firsts
        if log and log.started_at and log.knows_its_start and not log.missing and log.first_step == log.steps[0]
    ]
    # The host that started last waited least for the others.
    return {"first_step_s": min(times)} if times and min(times) > 0 else {}


def _rates(seconds: float, expected: Expectations, machines: Hardware, matmul_tflops: float | None) -> dict[str, float]:
    rates = {}
    if expected.tokens_per_step:
        rates["tokens_per_s"] = expected.tokens_per_step / seconds
    if expected.flops_per_step:
        flops = expected.flops_per_step / seconds / machines.total_devices
        rates["tflops_per_device"] = flops / 1e12
        if peak := machines.peak_flops_per_device or (matmul_tflops or 0) * 1e12:
            rates["mfu"] = flops / peak
    return rates
