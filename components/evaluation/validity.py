"""Whether the measurements of a gang that exited 0 can be trusted."""

from collections.abc import Mapping, Sequence

from components.evaluation.lives import Life
from components.evaluation.metrics import MIN_MEASURED_STEPS, Hosts, steady, step_time
from components.evaluation.series import Series
from components.text import name_hosts, printable
from components.workloads.base import Expectations

_QUOTED_CHARACTERS = 300
# Room for the hosts' clocks, and for a program whose timed steps overlap.
_MOST_CLAIMED_SHARE = 2.0


def why_invalid(
    hosts: Hosts, series: Series, expected: Expectations, metrics: Mapping[str, float], *, wanted: str
) -> str | None:
    """`wanted` says what lines the workload's parser looks for."""
    for host, lives in enumerate(hosts):
        if (step := lives[-1].first_bad_loss) is not None:
            return (
                f"The loss was not finite at step {step} on host {host}. Lower the learning rate, or check the dtype."
            )
    if short := _stopped_short(hosts, series, expected, wanted):
        return short
    if expected.reports_steps and not expected.speaks_records and not series.steps:
        return _no_step(hosts, range(1 if expected.only_host_0 else len(hosts)), wanted)
    seconds, count = step_time(hosts, series)
    if expected.reports_steps and count < MIN_MEASURED_STEPS:
        return (
            f"Only {count} steps were measured after {expected.warmup_steps} of warm-up, "
            f"and a step time needs {MIN_MEASURED_STEPS}. Raise workload.steps."
        )
    if expected.reports_steps and not seconds:
        return "The steps took no time, so the program's timer is wrong."
    if metrics.get("mfu", 0) > 1:
        return (
            f"MFU is {metrics['mfu']:.2f}, which is above 1: the timer, the FLOP count or the hardware's name is wrong."
        )
    return None


def last_step(lives: Sequence[Life]) -> int:
    if lives and lives[-1].summary:
        return lives[-1].summary.last_step
    return next((life.steps[-1] for life in reversed(lives) if life.steps), 0)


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
    life = next((life for life in reversed(lives) if life.steps), None)
    return life is not None and life.steps[-1] + life.stride > goal


def impossible_times(series: Series, expected: Expectations, *, held_s: float) -> list[str]:
    """A note, if a program's steps add up to more time than it had. One that replays a log must still pass."""
    if expected.speaks_records:
        return []
    claimed = max((steady(seconds, series) for seconds in series.host_seconds), key=sum, default=[])
    if sum(claimed) <= _MOST_CLAIMED_SHARE * max(held_s, 0):
        return []
    return [
        f"The step time cannot be right: {len(claimed)} steps add up to {sum(claimed):,.1f} s, but the hosts ran for "
        f"only {held_s:,.1f} s. The program probably prints milliseconds, or a running total, where step_time_s must "
        "be the seconds of one step."
    ]


def log_gaps(hosts: Hosts, expected: Expectations, *, finished: bool) -> list[str]:
    """A note, if records were lost between the hosts and the store."""
    gaps = [
        host
        for host, lives in enumerate(hosts)
        if any(life.missing for life in lives) or (finished and expected.speaks_records and not lives[-1].summary)
    ]
    return [f"Part of the log of {name_hosts(gaps)} was rotated or deleted before it was stored."] if gaps else []
