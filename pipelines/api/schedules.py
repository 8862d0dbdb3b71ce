"""Recurring benchmarks on a remote engine."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from components.core.errors import BadInputError
from components.core.text import Warn
from components.spec.model import Spec
from pipelines.engines import scheduling
from pipelines.engines.cron import Timing, parse_timing
from pipelines.engines.registry import open_remote_engine
from pipelines.engines.remote import RemoteEngine, RequestBody, Schedule

_CHANGES = {"pause": scheduling.pause, "resume": scheduling.resume, "delete": scheduling.delete}


@dataclass(frozen=True, kw_only=True)
class Timetable:
    cron: str
    timezone: str | None = None
    stagger: str | None = None  # Between the points of a sweep.


@dataclass(frozen=True)
class Scheduled:
    timing: Timing  # Of the first spec.
    warnings: list[str]
    changed: Sequence[tuple[Schedule, str]] = ()  # Each with what was done to it.
    previews: Sequence[tuple[str, Timing, RequestBody]] = ()  # In a dry run, by benchmark.


def create_schedules(
    specs: Sequence[Spec], engine: str, timetable: Timetable, warn: Warn, *, dry_run: bool = False, frozen: bool = False
) -> Scheduled:
    timing = parse_timing(timetable.cron, open_remote_engine(engine, specs[0]).timezone_for(timetable.timezone))
    timings = scheduling.staggered(timing, len(specs), timetable.stagger)
    warnings = scheduling.check(specs, engine, timings, dry_run=dry_run, may_freeze=frozen)
    for warning in warnings:
        warn(warning)
    if not dry_run:
        return Scheduled(timing, warnings, changed=scheduling.put(specs, engine, timings))
    previews = [(spec.name, at, scheduling.preview(spec, engine, at)) for spec, at in zip(specs, timings, strict=True)]
    return Scheduled(timing, warnings, previews=previews)


def list_schedules(site: Spec, engine: str) -> list[Schedule]:
    return sorted(_connected(site, engine).schedules(), key=lambda each: each.name)


def change_schedules(site: Spec, engine: str, name: str, verb: str, *, dry_run: bool = False) -> Iterator[Schedule]:
    """Yields each as soon as it is paused, resumed or deleted, since the next may fail."""
    connected = _connected(site, engine)
    found = scheduling.find(connected, name)
    yield from found if dry_run else _CHANGES[verb](connected, found)


def next_runs(cron: str, timezone: str) -> list[datetime]:
    try:
        return parse_timing(cron, timezone).next_runs(datetime.now(UTC))
    except BadInputError:  # It was edited in a console.
        return []


def _connected(site: Spec, engine: str) -> RemoteEngine:
    opened = open_remote_engine(engine, site)
    opened.connect()
    return opened
