"""Whether the measurements of a gang that exited 0 can be trusted."""

import itertools
import statistics
from collections.abc import Mapping, Sequence

from components.evaluation.lives import Life, gaps, is_same_work, last_process, main_step_time
from components.evaluation.metrics import MIN_MEASURED_STEPS, Hosts, steady, step_time
from components.evaluation.series import Series
from components.text import name_hosts, printable
from components.workloads.base import Expectations

_QUOTED_CHARACTERS = 300
# Room for the hosts' clocks, and for a program whose timed steps overlap.
_MOST_CLAIMED_SHARE = 2.0
_COUNT_UP = "Print a step that only rises, and keep other lines, such as an evaluation's, from matching the parser."


def why_invalid(
    hosts: Hosts, series: Series, expected: Expectations, metrics: Mapping[str, float], *, wanted: str
) -> str | None:
    """`wanted` says what lines the workload's parser looks for."""
    for host, lives in enumerate(hosts):
        if bad := [life.first_bad_loss for life in last_process(lives) if life.first_bad_loss is not None]:
            return (
                f"The loss was not finite at step {bad[0]} on host {host}. Lower the learning rate, or check the dtype."
            )
    if short := _stopped_short(hosts, series, expected, wanted):
        return short
    if expected.reports_steps and not expected.speaks_records and not series.steps:
        return _no_step(hosts, range(1 if expected.only_host_0 else len(hosts)), wanted)
    seconds, count = step_time(hosts, series)
    if expected.reports_steps and count < MIN_MEASURED_STEPS:
        fix = "Raise workload.steps."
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


def _resumed_after(life: Life) -> int:
    """The step that the trainer restored, or 0."""
    return life.summary.last_step - len(life.steps) if life.summary and not life.missing else 0


def last_step(lives: Sequence[Life]) -> int:
    if lives and lives[-1].summary:
        return lives[-1].summary.last_step
    return life.steps[-1] if (life := _furthest(lives)) else 0


def _furthest(lives: Sequence[Life]) -> Life | None:
    """The life that got furthest, in the last process that reported a step."""
    while lives and not lives[-1].steps:
        lives = lives[:-1]
    return max(last_process(lives), key=lambda life: life.steps[-1], default=None)


def _stopped_short(hosts: Hosts, series: Series, expected: Expectations, wanted: str) -> str | None:
    if expected.speaks_records:
        # Collectives need every host, so one summary vouches for a host whose log has lost its own.
        summaries = {host: lives[-1].summary for host, lives in enumerate(hosts) if lives[-1].summary}
        short = [host for host, summary in summaries.items() if summary.last_step < (expected.steps or 0)]
        if not summaries:
            return "Every host exited 0, but none reported that it had finished. Check what the image runs."
    else:
        reporting = range(1 if expected.only_host_0 else len(hosts))
        counts_from_0 = bool(series.steps) and series.steps[0] == 0
        goal = (expected.steps or 0) - counts_from_0
        short = [host for host in reporting if expected.steps and not _reached(hosts[host], goal)]
    if not short:
        return None
    reached = f"after step {last_step(hosts[short[0]])} of {expected.steps}"
    if not expected.speaks_records and not any(life.steps for life in hosts[short[0]]):
        hint = "If only host 0 prints steps, set workload.reporting=host-0." if series.steps else wanted
        return _no_step(hosts, short, hint)
    return f"{name_hosts(short).capitalize()} exited 0 {reached}."


def _no_step(hosts: Hosts, silent: Sequence[int], hint: str) -> str:
    lines = "".join(f"\n  {printable(text)[:_QUOTED_CHARACTERS]}" for text in hosts[silent[0]][-1].tail)
    evidence = f"Host {silent[0]}'s last lines:{lines}" if lines else f"Host {silent[0]} printed nothing."
    return f"{name_hosts(silent).capitalize()} exited 0 and reported no step. {hint} {evidence}"


def _reached(lives: Sequence[Life], goal: int) -> bool:
    """Whether no further report was due: some programs report only every so many steps."""
    life = _furthest(lives)
    return life is not None and life.steps[-1] + life.stride > goal


def _mixed_work(hosts: Hosts, series: Series, expected: Expectations) -> str | None:
    """Later lines replace earlier ones of the same step, which is wrong if they are about something else."""
    for host, lives in enumerate(hosts):
        if len(stretches := last_process(lives)) < 2:
            continue
        main, kept = main_step_time(stretches, expected.warmup_steps), steady(series.host_seconds[host], series)
        if main and kept and not is_same_work(main, last := statistics.median(kept)):
            return (
                f"Host {host} counted steps more than once in one process, at {main:.4g} s and at "
                f"{last:.4g} s a step, so its step time is not known. {_COUNT_UP}"
            )
    return None


def recounts(hosts: Hosts) -> list[str]:
    """A note, if a program's step fell although its process went on."""
    for host, lives in enumerate(hosts):
        for before, life in itertools.pairwise(lives):
            if life.is_recount:
                return [
                    f"Host {host}'s step fell from {before.steps[-1]} to {life.steps[0]} within one process, "
                    f"so the steps done and goodput are not known. {_COUNT_UP}"
                ]
    return []


def impossible_times(series: Series, expected: Expectations, *, held_s: float) -> list[str]:
    """A note, if a program's steps add up to more time than it had. One that replays a log must still pass."""
    if expected.speaks_records:
        return []
    # A report stands for the steps since the one before.
    counts = gaps([*series.steps[:1], *series.steps])
    totals = ([count * each for count, each in zip(counts, row, strict=True)] for row in series.host_seconds)
    claimed_s = max((sum(steady(row, series)) for row in totals), default=0)
    if claimed_s <= _MOST_CLAIMED_SHARE * max(held_s, 0):
        return []
    return [
        f"The step time cannot be right: the steps add up to {claimed_s:,.1f} s, but the hosts ran for only "
        f"{held_s:,.1f} s. The program probably prints milliseconds, or the total of several steps, where step_time_s "
        "must be the seconds of one step."
    ]


def log_gaps(hosts: Hosts, expected: Expectations, *, finished: bool) -> list[str]:
    """A note, if records were lost between the hosts and the store."""
    gapped = [
        host
        for host, lives in enumerate(hosts)
        if any(life.missing for life in lives) or (finished and expected.speaks_records and not lives[-1].summary)
    ]
    return [f"Part of the log of {name_hosts(gapped)} was rotated or deleted before it was stored."] if gapped else []
