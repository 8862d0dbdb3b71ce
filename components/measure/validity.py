"""Whether the measurements of a gang that exited 0 can be trusted."""

import itertools
import statistics
from collections.abc import Callable, Mapping, Sequence

from components.core.text import name_hosts, printable
from components.measure.process_logs import ProcessLog, is_same_work, last_process, main_step_time
from components.measure.series import Series
from components.measure.step_times import Hosts, steady, step_time, weighted
from components.workloads.base import MIN_MEASURED_STEPS, Expectations

# For a host that reported no step: what the parser looks for, and what would read that host's log.
Advice = Callable[[int], str]

_QUOTED_CHARACTERS = 300
# Room for the hosts' clocks, and for a program whose timed steps overlap.
_MOST_CLAIMED_SHARE = 2.0
_COUNT_UP = "Print a step that only rises, and keep other lines, such as an evaluation's, from matching the parser."


def why_invalid(
    hosts: Hosts, series: Series, expected: Expectations, metrics: Mapping[str, float], *, advice: Advice
) -> str | None:
    if short := _stopped_short(hosts, series, expected, advice):
        return short
    if expected.reports_steps and not expected.writes_records and not series.steps:
        return _no_step(hosts, _reporting(hosts, expected), advice)
    seconds, count = step_time(hosts, series)
    if expected.reports_steps and count < MIN_MEASURED_STEPS:
        fix = "Raise workload.steps."
        if any(log.by_arrival for logs in hosts for log in logs):
            fix = "Steps are timed by the arrival of their lines, so flush each line, or train for longer."
        if done := _resumed_after(hosts[0][0]):
            fix = (
                f"The run resumed from an earlier run's step {done} in workload.checkpoint_dir. "
                "Name an empty folder, or raise workload.steps."
            )
        return (
            f"Only {count} steps were measured after {expected.warmup_steps} of warm-up, "
            f"and a step time needs {MIN_MEASURED_STEPS}. {fix}"
        )
    if expected.reports_steps and not seconds:
        return "The steps took no time, so the program's timer is wrong."
    if mixed := _mixed_work(hosts, series, expected):
        return mixed
    if metrics.get("mfu", 0) > 1:
        return (
            f"MFU is {metrics['mfu']:.2f}, which is above 1: the timer, the FLOP count or the hardware's name is wrong."
        )
    return None


def _resumed_after(log: ProcessLog) -> int:
    """The step that the trainer restored, or 0."""
    return log.summary.last_step - len(log.steps) if log.summary and not log.missing else 0


def last_step(logs: Sequence[ProcessLog]) -> int:
    if logs and logs[-1].summary:
        return logs[-1].summary.last_step
    return log.steps[-1] if (log := _furthest(logs)) else 0


def _furthest(logs: Sequence[ProcessLog]) -> ProcessLog | None:
    """The log that got furthest, in the last process that reported a step."""
    while logs and not logs[-1].steps:
        logs = logs[:-1]
    return max(last_process(logs), key=lambda log: log.steps[-1], default=None)


def _stopped_short(hosts: Hosts, series: Series, expected: Expectations, advice: Advice) -> str | None:
    if expected.writes_records:
        # Collectives need every host, so one summary vouches for a host whose log has lost its own.
        summaries = {host: logs[-1].summary for host, logs in enumerate(hosts) if logs[-1].summary}
        short = [host for host, summary in summaries.items() if summary.last_step < (expected.steps or 0)]
        if not summaries:
            return "Every host exited 0, but none reported that it had finished. Check what the image runs."
    else:
        reporting = _reporting(hosts, expected)
        counts_from_0 = bool(series.steps) and series.steps[0] == 0
        goal = (expected.steps or 0) - counts_from_0
        short = [host for host in reporting if expected.steps and not _reached(hosts[host], goal)]
    if not short:
        return None
    reached = f"after step {last_step(hosts[short[0]])} of {expected.steps}"
    if not expected.writes_records and not any(log.steps for log in hosts[short[0]]):
        others = "If only host 0 prints steps, set workload.reporting=host-0. If others do, set workload.reporting=any."
        return _no_step(hosts, short, (lambda _: others) if series.steps else advice)
    return f"{name_hosts(short).capitalize()} exited 0 {reached}."


def _reporting(hosts: Hosts, expected: Expectations) -> Sequence[int]:
    stepped = [host for host, logs in enumerate(hosts) if any(log.steps for log in logs)]
    return expected.reporters(range(len(hosts)), stepped) or range(len(hosts))


def _no_step(hosts: Hosts, silent: Sequence[int], advice: Advice) -> str:
    lines = "".join(f"\n  {printable(text)[:_QUOTED_CHARACTERS]}" for text in hosts[silent[0]][-1].tail)
    evidence = f"Host {silent[0]}'s last lines:{lines}" if lines else f"Host {silent[0]} printed nothing."
    return f"{name_hosts(silent).capitalize()} exited 0 and reported no step. {advice(silent[0])} {evidence}"


def _reached(logs: Sequence[ProcessLog], goal: int) -> bool:
    """Whether no further report was due: some programs report only every so many steps."""
    log = _furthest(logs)
    return log is not None and log.steps[-1] + log.stride > goal


def _mixed_work(hosts: Hosts, series: Series, expected: Expectations) -> str | None:
    """Later lines replace earlier ones of the same step, which is wrong if they are about something else."""
    for host, logs in enumerate(hosts):
        if len(stretches := last_process(logs)) < 2:
            continue
        main, kept = main_step_time(stretches, expected.warmup_steps), steady(series.host_seconds[host], series)
        if main and kept and not is_same_work(main, last := statistics.median(kept)):
            return (
                f"Host {host} counted steps more than once in one process, at {main:.4g} s and at "
                f"{last:.4g} s a step, so its step time is not known. {_COUNT_UP}"
            )
    return None


def step_count_notes(hosts: Hosts) -> list[str]:
    """A note, if a program's step fell although its process went on."""
    for host, logs in enumerate(hosts):
        for before, log in itertools.pairwise(logs):
            if log.is_recount:
                return [
                    f"Host {host}'s step fell from {before.steps[-1]} to {log.steps[0]} within one process, "
                    f"so the steps done and goodput are not known. {_COUNT_UP}"
                ]
    return []


def impossible_times(series: Series, expected: Expectations, *, held_s: float) -> list[str]:
    """A note, if a program's steps add up to more time than it had. One that replays a log must still pass."""
    if expected.writes_records:
        return []
    claimed_s = max(
        (sum(count * each for count, each in weighted(row, series)) for row in series.host_seconds), default=0
    )
    if claimed_s <= _MOST_CLAIMED_SHARE * max(held_s, 0):
        return []
    return [
        f"The step time cannot be right: the steps add up to {claimed_s:,.1f} s, but the hosts ran for only "
        f"{held_s:,.1f} s. The program probably prints milliseconds, or the total of several steps, where step_time_s "
        "must be the seconds of one step. For milliseconds, use step_time_ms."
    ]


def log_gaps(hosts: Hosts, expected: Expectations, *, finished: bool) -> list[str]:
    """A note, if records were lost between the hosts and the store."""
    gapped = [
        host
        for host, logs in enumerate(hosts)
        if any(log.missing for log in logs) or (finished and expected.writes_records and not logs[-1].summary)
    ]
    return [f"Part of the log of {name_hosts(gapped)} was rotated or deleted before it was stored."] if gapped else []
