"""The figures of a run, from its hosts' lives. What was not measured is left out."""

import math
import statistics
from array import array
from collections.abc import Sequence

from components.evaluation.lives import Life, is_same_work, last_process, main_step_time
from components.evaluation.series import Series
from components.hardware.resolve import Hardware
from components.workloads.base import Expectations

Hosts = Sequence[Sequence[Life]]

# With fewer, one slow step would decide the median.
MIN_MEASURED_STEPS = 3


def build_series(hosts: Hosts, warmup_steps: int) -> Series:
    steps = sorted({step for lives in hosts for life in lives for step in life.steps})
    column = {step: index for index, step in enumerate(steps)}
    blank = array("d", [math.nan]) * len(steps)
    warmup, loss, slowest = [False] * len(steps), blank[:], blank[:]
    host_seconds: list[Sequence[float]] = []
    own_seconds: list[Sequence[float]] = []
    for lives in hosts:
        seconds, own, cold = blank[:], blank[:], set[int]()
        for life in lives:
            for step, took, took_alone, its_loss in zip(
                life.steps, life.seconds, life.own_seconds, life.loss, strict=True
            ):
                index = column[step]
                seconds[index], own[index] = took, took_alone
                if not host_seconds or math.isnan(loss[index]):
                    loss[index] = its_loss
            cold = cold.difference(life.steps).union(life.steps[:warmup_steps])
        for step in cold:
            warmup[column[step]] = True
        # A comparison with NaN is false, so a missing time never replaces a real one.
        slowest = array(
            "d", [new if new > old or old != old else old for old, new in zip(slowest, seconds, strict=True)]
        )
        host_seconds.append(seconds)
        own_seconds.append(own)
    return Series(
        steps=steps, warmup=warmup, loss=loss, seconds=slowest, host_seconds=host_seconds, own_seconds=own_seconds
    )


def steady(seconds: Sequence[float], series: Series) -> list[float]:
    """The values of one row that come after warm-up."""
    return [value for value, cold in zip(seconds, series.warmup, strict=True) if not cold and value == value]


def reported_metrics(lives: Sequence[Life]) -> dict[str, float]:
    """What one host measured itself, the newest value of each."""
    return {name: value for life in lives for name, value in life.metrics.items() if math.isfinite(value)}


def step_time(hosts: Hosts, series: Series) -> tuple[float | None, int]:
    """The median after warm-up, and how many steps it rests on. A summary stands in where the logs have lost more."""
    seconds = steady(series.seconds, series)
    summaries = [lives[-1].summary for lives in hosts if lives and lives[-1].summary]
    fullest = max(summaries, key=lambda summary: summary.measured_steps, default=None)
    if fullest and fullest.measured_steps > len(seconds) and "step_time_s" in fullest.metrics:
        return fullest.metrics["step_time_s"], fullest.measured_steps
    return (statistics.median(seconds) if seconds else None), len(seconds)


def run_metrics(hosts: Hosts, series: Series, expected: Expectations, machines: Hardware) -> dict[str, float]:
    metrics: dict[str, float] = {}
    for lives in hosts:
        for name, value in reported_metrics(lives).items():
            metrics[name] = (
                max(value, metrics.get(name, value)) if name.startswith("peak_") else metrics.get(name, value)
            )
    metrics = {name: value for name, value in metrics.items() if name != "step_time_s" and not name.startswith("host_")}
    metrics |= _first_step(hosts)
    losses = _losses(hosts, series, expected.warmup_steps)
    if losses and (series.steps[0] <= 1 or not expected.speaks_records):
        metrics.setdefault("initial_loss", losses[0])
    if losses and not any(life.first_bad_loss is not None for lives in hosts for life in last_process(lives)):
        metrics.setdefault("final_loss", losses[-1])
    seconds, count = step_time(hosts, series)
    if seconds and count >= MIN_MEASURED_STEPS:
        metrics["step_time_s"] = seconds
        metrics |= _rates(seconds, expected, machines, metrics.get("matmul_tflops_per_device"))
    return {name: value for name, value in metrics.items() if math.isfinite(value)}


def _losses(hosts: Hosts, series: Series, warmup_steps: int) -> list[float]:
    """By step. Where a program counted its steps again, as it printed them, without an evaluation's."""
    lives = next((lives for lives in hosts if lives[-1].is_recount), None)
    if lives is None:
        return [value for value in series.loss if math.isfinite(value)]
    main = main_step_time(last_process(lives), warmup_steps)
    training = (life for life in lives if life.steps and is_same_work(main, statistics.median(life.seconds)))
    return [value for life in training for value in life.loss if math.isfinite(value)]


def _first_step(hosts: Hosts) -> dict[str, float]:
    """From the first life that got there, since later ones restore a checkpoint and may find a warm cache."""
    firsts = [next((life for life in lives if life.steps), None) for lives in hosts]
    times = [
        life.ended_at[0] - life.started_at
        for life in firsts
        if life and life.started_at and life.knows_its_start and not life.missing and life.first_step == life.steps[0]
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
