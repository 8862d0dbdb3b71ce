"""Steps that are timed by the arrival of their lines, where the lines do not arrive evenly."""

import math
import statistics
from itertools import islice

from components.measure.process_logs import ProcessLog

# A step that seems to take less may have been only dispatched, or its line may have waited in a buffer.
_DISPATCH_S = 0.02
# Lines that all arrive within this time say nothing about their steps.
_SHORTEST_SPAN_S = 0.05


def spread_bursts(log: ProcessLog, warmup_steps: int) -> None:
    """Gives each step of a burst an equal share of the burst's time, with the wait before it.

    JAX dispatches steps without waiting for them, so a program that fetches its loss every tenth step prints nine
    lines at once. A pipe's buffer does the same.
    """
    first = max(1, warmup_steps)
    if len(log.steps) <= first:
        return
    span = log.ended_at[-1] - log.ended_at[first - 1]
    mean = span / (log.steps[-1] - log.steps[first - 1])
    median = statistics.median([each for each in islice(log.seconds, first, None) if each == each] or [math.inf])
    if span >= _SHORTEST_SPAN_S and median >= min(mean / 2, _DISPATCH_S):
        return
    since = first - 1
    for index in range(first, len(log.steps)):
        seconds = log.ended_at[index] - log.ended_at[since]
        if math.isnan(log.seconds[index]):  # The program paused.
            _fill(log, since, index, math.nan)
            since = index
        elif seconds >= max(mean, _SHORTEST_SPAN_S):
            _fill(log, since, index, seconds / (log.steps[index] - log.steps[since]))
            since = index
    _fill(log, since, len(log.steps) - 1, math.nan)


def _fill(log: ProcessLog, after: int, last: int, seconds: float) -> None:
    for index in range(after + 1, last + 1):
        log.seconds[index] = seconds
