"""The figures of a run, from its step table and its hosts' own. What was not measured is left out."""

import math
from collections.abc import Sequence

import numpy as np

from components.measure.passes import SHORTEST_SPAN_S, Hosts, Process, is_buffered, totals
from components.measure.table import LeftOut, Steps, StepTable, median
from components.spec.hardware.resolve import Hardware
from components.workloads.base import MIN_MEASURED_STEPS, Expectations


def host_metrics(processes: Sequence[Process]) -> dict[str, float]:
    """What one host measured itself, the newest value of each, and its median step time."""
    found = {name: value for each in processes for name, value in each.log.metrics.items() if math.isfinite(value)}
    seconds = median(np.concatenate([each.steps.seconds[each.steps.counted] for each in processes]))
    return found | ({} if seconds is None else {"step_time_s": seconds})


def run_metrics(table: StepTable, hosts: Hosts, expected: Expectations, machines: Hardware) -> dict[str, float]:
    metrics: dict[str, float] = {}
    for processes in hosts:
        for name, value in {name: value for each in processes for name, value in each.log.metrics.items()}.items():
            if math.isfinite(value) and name != "step_time_s" and not name.startswith("host_"):
                metrics[name] = (
                    max(value, metrics.get(name, value)) if name.startswith("peak_") else metrics.get(name, value)
                )
    metrics = _losses(table, expected) | metrics | _first_step(hosts)
    seconds, count = step_time(table, hosts)
    if seconds and count >= MIN_MEASURED_STEPS:
        metrics["step_time_s"] = seconds
        each_host = [_times(blocks) for blocks in table.by_host if any(each.counted.any() for each in blocks)]
        for name in dict.fromkeys(name for each in each_host for name in each):
            metrics[name] = max(each.get(name, 0) for each in each_host)  # Hosts' long steps need not coincide.
        metrics |= _rates(seconds, expected, machines, metrics.get("matmul_tflops_per_device"))
    return {name: value for name, value in metrics.items() if math.isfinite(value)}


def step_time(table: StepTable, hosts: Hosts) -> tuple[float | None, int]:
    """The median, and how many steps it rests on. A summary stands in where every log has lost some."""
    counted = np.asarray(table.series.seconds, float)[~np.asarray(table.series.left_out, bool)]
    logs = [processes[-1].log for processes in hosts]
    fullest = max((log.summary for log in logs if log.summary), key=lambda each: each.measured_steps, default=None)
    stands_in = len(counted) < MIN_MEASURED_STEPS or all(log.missing or not log.summary for log in logs)
    if stands_in and fullest and fullest.measured_steps > len(counted) and "step_time_s" in fullest.metrics:
        return fullest.metrics["step_time_s"], fullest.measured_steps
    return median(counted), len(counted)


def _times(blocks: Sequence[Steps]) -> dict[str, float]:
    seconds = np.concatenate([each.seconds[each.counted] for each in blocks])
    counts = np.concatenate([each.counts()[each.counted] for each in blocks])
    times = {
        "step_time_mean_s": float((seconds * counts).sum() / counts.sum()),
        # The lower of two ranks, so that a checkpoint in every tenth step has no part in it.
        "step_time_p90_s": float(np.quantile(seconds, 0.9, method="lower", overwrite_input=True)),
    }
    del seconds, counts
    _, elapsed, steps = np.sum([totals(each) for each in blocks], axis=0).tolist()
    is_known = elapsed >= SHORTEST_SPAN_S and not any(map(is_buffered, blocks))
    return times | ({"elapsed_per_step_s": elapsed / steps} if is_known else {})


def _losses(table: StepTable, expected: Expectations) -> dict[str, float]:
    """Of the first host that has any, in the order in which it printed them."""
    for blocks in table.by_host:
        left_out = (LeftOut.REPEATED, LeftOut.OTHER_WORK)
        kept = [each.loss[np.isfinite(each.loss) & ~np.isin(each.left_out, left_out)] for each in blocks]
        if losses := [float(loss) for each in kept if len(each) for loss in each[[0, -1]]]:
            has_first = table.series.steps[0] <= 1 or not expected.writes_records
            return ({"initial_loss": losses[0]} if has_first else {}) | {"final_loss": losses[-1]}
    return {}


def _first_step(hosts: Hosts) -> dict[str, float]:
    """From the first process that got there, since later ones restore a checkpoint and may find a warm cache."""
    firsts = filter(None, (next((each for each in processes if len(each.steps.step)), None) for processes in hosts))
    times = [
        float(each.steps.at[0]) - each.log.started_at
        for each in firsts
        if each.log.started_at and each.log.knows_its_start and not each.log.missing and each.first_count == 1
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
