"""From hosts' samples to the step table. Each pass is pure, and serves every source."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from components.measure.host_logs import HostLog, ProcessLog, Samples
from components.measure.samples import BARE
from components.measure.table import Column, LeftOut, Steps, StepTable, median, usual_gap
from components.workloads.base import Expectations
from trainer.records import Phase

# Lines that all arrive within this time say nothing about their steps.
SHORTEST_SPAN_S = 0.05
# A step that seems to take less may have been only dispatched, or its line may have waited in a buffer. A program that
# has a timer is doubted less readily.
_DISPATCH_S, _TIMED_DISPATCH_S = 0.02, 0.005
_SAME_WORK = 1.2  # The greatest ratio between two step times.


@dataclass
class Process:
    log: ProcessLog
    steps: Steps
    stride: int = 1  # How many steps lie between two of its last rows.
    first_count: int = 1  # How many its first row stands for.

    @property
    def last_step(self) -> int:
        return int(self.steps.step.max(initial=0))

    @property
    def falls(self) -> list[int]:
        """The rows at which the count starts again."""
        return [int(row) + 1 for row in np.flatnonzero(np.diff(self.steps.step) < 0)]


Hosts = Sequence[Sequence[Process]]


def build_table(logs: Sequence[HostLog], expected: Expectations) -> tuple[StepTable, Hosts]:
    # Where any log of a run has timed steps, lines with a step alone are about something else.
    has_timer = any(each.leader != BARE and each.counters.get(each.leader) for log in logs for each in log.processes)
    hosts = [_processes(host, log, has_timer=has_timer) for host, log in enumerate(logs)]
    stepped = [each for processes in hosts for each in processes if len(each.steps.step)]
    for each in stepped:
        _derive_durations(each)
        _mark(each, expected)
    for processes in hosts:
        _mark_repeats(processes)
    blocks = [each.steps for each in stepped]
    has_own_timer = has_timer and not any(each.log.is_bar for each in stepped)
    by_arrival = not has_own_timer or (not expected.writes_records and all(map(_misses_most, blocks)))
    for steps in blocks:
        if by_arrival:
            _time_by_arrival(steps, has_own_timer=has_own_timer)
        steps.left_out[steps.counted & np.isnan(steps.seconds)] = LeftOut.UNTIMED
    return StepTable(len(logs), by_arrival and bool(blocks), blocks), hosts


def totals(steps: Steps) -> tuple[float, float, int]:
    """The seconds by the program's timer, those by the clock, and the steps. No guess about other work hides any."""
    counts = steps.counts()
    timed = (steps.counted | (steps.left_out == LeftOut.OTHER_WORK)) & ~np.isnan(steps.elapsed)
    claimed, elapsed = (float(np.nansum(column * counts, where=timed)) for column in (steps.reported, steps.elapsed))
    return claimed, elapsed, int(counts.sum(where=timed))


def is_buffered(steps: Steps) -> bool:
    """Whether its lines came so close together that most of their steps' time finds no room between them."""
    claimed, elapsed, _ = totals(steps)
    return elapsed < claimed / 2 and (median((steps.elapsed * steps.counts())[steps.counted]) or 0) < _TIMED_DISPATCH_S


def _processes(host: int, log: HostLog, *, has_timer: bool) -> list[Process]:
    found: list[Process] = []
    for source in log.sources:
        first = len(found)
        for read in (each for each in log.processes if each.attempt == source.attempt):
            samples = Samples() if has_timer and read.leader == BARE else read.counters.get(read.leader, Samples())
            for part, columns in _split(read, _columns(samples, read.counters.get(BARE)), source.started_at):
                found.append(Process(part, Steps(host=host, attempt=source.attempt, process=len(found), **columns)))
        # The target's time is for the newest process, so it does not fit one that began before an earlier one ended.
        *earlier, newest = found[first:]
        fits = source.started_at and all(each.steps.at.max(initial=0) <= source.started_at for each in earlier)
        if fits and not newest.log.knows_its_start:
            newest.log = replace(newest.log, started_at=source.started_at, knows_its_start=True)
    usual = next((gap for each in found if (gap := usual_gap(each.steps.step[:4]))), 1)
    for each in (each for each in found if len(each.steps.step)):
        # A bar draws by the clock, so after more steps or fewer.
        last_gaps = [gap for gap in np.diff(each.steps.step[-4:]).tolist() if gap > 0] or [usual]
        each.stride = max(last_gaps) if each.log.is_bar else min(last_gaps)
        if each.log.last_number < 0:  # The trainer reports every step.
            each.first_count = max(1, min(int(each.steps.step[0]), usual_gap(each.steps.step[:4]) or usual))
    return found


def _columns(samples: Samples, bare: Samples | None) -> dict[str, Column]:
    """A loss may be on another line than its step's time."""
    step, loss = np.asarray(samples.step), np.asarray(samples.loss)
    if bare and bare is not samples and (known := ~np.isnan(bare.loss)).any():
        steps, first = np.unique(np.asarray(bare.step)[known], return_index=True)
        places = np.searchsorted(steps, step).clip(max=len(steps) - 1)
        loss = np.where(np.isnan(loss) & (steps[places] == step), np.asarray(bare.loss)[known][first][places], loss)
    unknown, seconds = np.broadcast_to(np.nan, len(step)), np.asarray(samples.seconds)
    return {
        "step": step,
        "at": np.asarray(samples.at),
        "seconds": seconds,
        "reported": seconds,
        "elapsed": unknown,
        "own": np.asarray(samples.own) if samples.own else unknown,
        "loss": loss,
        "left_out": np.asarray(samples.left_out),
    }


def _split(
    log: ProcessLog, columns: dict[str, Column], started_at: float | None
) -> Iterator[tuple[ProcessLog, dict[str, Column]]]:
    """A log that does not say where a process began has another from the target's time on, or before it at a fall."""
    at, starts = columns["at"], [0]
    if len(at) and not (log.knows_its_start or log.last_number >= 0):
        is_later = at >= (started_at or math.inf)
        falls = (np.diff(columns["step"]) < 0) & ~is_later[:-1]
        starts += (np.flatnonzero(falls | np.diff(is_later)) + 1).tolist()
    for start, end in pairwise([*starts, None]):
        part = replace(log, started_at=float(at[start])) if start else log
        yield part, {name: column[start:end] for name, column in columns.items()}


def _derive_durations(process: Process) -> None:
    steps = process.steps
    intervals = np.diff(steps.at, prepend=np.nan)
    for span in process.log.spans:  # The trainer's own measurements are no part of training.
        if span.phase == Phase.COMPILE and (row := np.searchsorted(steps.at, span.t)) < len(intervals):
            intervals[row] -= span.seconds
    steps.elapsed = np.maximum(intervals, 0, out=intervals) / steps.counts()


def _mark(process: Process, expected: Expectations) -> None:
    steps, left_out = process.steps, process.steps.left_out
    left_out[np.isin(steps.step, expected.profiled_steps)] = LeftOut.PROFILED
    left_out[1:][left_out[:-1] == LeftOut.PROFILED] = LeftOut.PROFILED
    left_out[: expected.warmup_steps] = LeftOut.WARM_UP
    if falls := process.falls:
        seconds = np.where(np.isnan(steps.reported), steps.elapsed, steps.reported)
        stretches = [slice(*ends) for ends in pairwise([0, *falls, None])]
        main = median(max((seconds[each][steps.counted[each]] for each in stretches), key=np.nansum)) or 0
        for each in stretches:
            if (own := median(seconds[each][steps.counted[each]])) and max(own, main) > _SAME_WORK * min(own, main):
                left_out[each] = LeftOut.OTHER_WORK


def _mark_repeats(processes: Sequence[Process]) -> None:
    redone_from = math.inf
    for each in reversed(processes):
        if len(each.steps.step):
            each.steps.left_out[each.steps.step >= redone_from] = LeftOut.REPEATED
            redone_from = min(redone_from, int(each.steps.step[0]) - each.first_count + 1)


def _misses_most(steps: Steps) -> bool:
    """Whether the program's timer leaves out most of the time, or mostly times only the dispatch of a step."""
    claimed, elapsed, count = totals(steps)
    if elapsed < 2 * SHORTEST_SPAN_S:
        return False
    usual = median(steps.reported[steps.counted]) or 0
    return claimed < elapsed / 2 or usual < min(_TIMED_DISPATCH_S, elapsed / count / 5)


def _time_by_arrival(steps: Steps, *, has_own_timer: bool) -> None:
    """Each step of a burst gets an equal share of the burst's time, with the wait before it.

    JAX dispatches steps without waiting for them, so a program that fetches its loss every tenth step prints nine
    lines at once. A pipe's buffer does the same.
    """
    # A bar knows when its round began, which the line before does not tell.
    steps.seconds = (
        steps.elapsed.copy() if has_own_timer else np.where(np.isnan(steps.reported), steps.elapsed, steps.reported)
    )
    _, span, count = totals(steps)
    if not count:
        return
    mean, usual = span / count, median(steps.seconds[steps.counted]) or 0
    if span >= SHORTEST_SPAN_S and usual >= min(mean / 2, _TIMED_DISPATCH_S if has_own_timer else _DISPATCH_S):
        return
    at, done = np.maximum.accumulate(steps.at), np.cumsum(steps.counts())
    since = max(0, int(np.argmax(steps.counted)) - 1)
    while (last := int(at.searchsorted(at[since] + max(mean, SHORTEST_SPAN_S)))) < len(at):
        steps.seconds[since + 1 : last + 1] = (at[last] - at[since]) / (done[last] - done[since])
        since = last
    steps.seconds[since + 1 :] = np.nan
