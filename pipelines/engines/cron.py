"""Five-field cron, read as cron reads it and written so that both engines mean the same by it."""

import difflib
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from components.errors import BadInputError

_EXAMPLE = "such as '0 2 * * *' for 02:00 every day"
_DAYS_IN_MONTH = (31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)


@dataclass(frozen=True)
class _Field:
    title: str
    low: int
    high: int
    names: tuple[str, ...] = ()


_WEEKDAY = _Field("day of the week", 0, 7, ("sun", "mon", "tue", "wed", "thu", "fri", "sat"))
_FIELDS = (
    _Field("minute", 0, 59),
    _Field("hour", 0, 23),
    _Field("day of the month", 1, 31),
    _Field("month", 1, 12, ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")),
    _WEEKDAY,
)


@dataclass(frozen=True)
class Timing:
    """None stands for `*`. Where both kinds of day are given, either will do, as in cron."""

    minutes: tuple[int, ...] | None
    hours: tuple[int, ...] | None
    days: tuple[int, ...] | None
    months: tuple[int, ...] | None
    weekdays: tuple[int, ...] | None  # Sunday is 0.
    zone: ZoneInfo

    @property
    def cron(self) -> str:
        """With numbers, lists and ranges alone: engines differ on names, on steps in days, and on 7 for Sunday."""
        return " ".join(map(_written, (self.minutes, self.hours, self.days, self.months, self.weekdays)))

    def next_runs(self, after: datetime, count: int = 3) -> list[datetime]:
        times = (each for each in self._clock_times(after) if _exists(each) and each.timestamp() > after.timestamp())
        return list(itertools.islice(times, count))

    def delayed(self, minutes: int) -> "Timing":
        """The same runs, that much later by the clock."""
        starts = itertools.product(self.hours or range(24), self.minutes or range(60))
        moved = [divmod(60 * hour + minute + minutes, 24 * 60) for hour, minute in starts]
        days_on = {days for days, _ in moved} if self.days or self.months or self.weekdays else {0}
        hours, past = sorted({at // 60 for _, at in moved}), sorted({at % 60 for _, at in moved})
        if len(hours) * len(past) > len(moved) or len(days_on) > 1 or (any(days_on) and (self.days or self.months)):
            raise BadInputError(
                f"No cron says '{self.cron}' and {minutes} minutes later. Give --cron one time of day, and either "
                "days of the week or a time that lets the last point start before midnight."
            )
        return replace(
            self,
            minutes=self.minutes and tuple(past),
            hours=self.hours and tuple(hours),
            weekdays=self.weekdays and tuple(sorted((day + max(days_on)) % 7 for day in self.weekdays)),
        )

    def lost_to_summer_time(self, after: datetime) -> datetime | None:
        """For a schedule with set hours: its first time in the coming year that the clocks jump over."""
        if self.hours is None:
            return None
        coming = itertools.takewhile(lambda each: (each - after).days < 366, self._clock_times(after))
        return next((each for each in coming if not _exists(each) and each > after), None)

    def _clock_times(self, after: datetime) -> Iterator[datetime]:
        first = after.astimezone(self.zone).date()
        # The bound is for a schedule whose only time falls in the skipped hour of every year.
        for day in (first + timedelta(days) for days in range(40 * 366)):
            if self._runs_on(day):
                for hour, minute in itertools.product(self.hours or range(24), self.minutes or range(60)):
                    yield datetime.combine(day, time(hour, minute), self.zone)

    def _runs_on(self, day: date) -> bool:
        given = [(day.day, self.days), (day.isoweekday() % 7, self.weekdays)]
        matches = [value in allowed for value, allowed in given if allowed is not None]
        return (self.months is None or day.month in self.months) and (not matches or any(matches))


def parse_timing(cron: str, timezone: str = "UTC") -> Timing:
    words = cron.split()
    if len(words) != len(_FIELDS):
        hint = " Give a time zone with --timezone." if "TZ=" in cron else " Leave out the seconds." * (len(words) == 6)
        raise BadInputError(
            f"--cron takes five fields (minute, hour, day, month, day of the week), {_EXAMPLE}, "
            f"and {cron[:80]!r} has {len(words)}.{hint}"
        )
    minutes, hours, days, months, weekdays = (_values(word, field) for word, field in zip(words, _FIELDS, strict=True))
    if days and weekdays and any(word.startswith("*") for word in (words[2], words[4])):
        raise BadInputError(
            f"--cron has {words[2]} for the day and {words[4]} for the day of the week. Some schedulers take that as "
            "either, and some as both. List the days to mean either, or put * in one of the two."
        )
    if days and not weekdays and days[0] > max(_DAYS_IN_MONTH[month - 1] for month in months or range(1, 13)):
        raise BadInputError(f"--cron {cron!r} would never run: none of its months has a day {days[0]}.")
    return Timing(minutes, hours, days, months, weekdays, parse_zone(timezone))


@cache
def _zones() -> dict[str, str]:
    return {each.lower(): each for each in available_timezones() - {"localtime", "Factory"}}


def parse_zone(name: str) -> ZoneInfo:
    known = _zones()
    try:
        return ZoneInfo(known[name.strip().lower()])
    except KeyError:
        raise BadInputError(
            f"There is no time zone {name[:80]!r}.{_zone_meant(name)} Give an IANA name, such as Europe/Paris."
        ) from None


def _zone_meant(name: str) -> str:
    """People often give the city alone."""
    known = {each.rpartition("/")[2]: zone for each, zone in sorted(_zones().items(), reverse=True)} | _zones()
    matches = difflib.get_close_matches(name.strip().lower().replace(" ", "_")[:200], known, n=1)
    return f" Did you mean {known[matches[0]]}?" if matches else ""


def _values(word: str, field: _Field) -> tuple[int, ...] | None:
    if word in ("*", "?"):
        return None
    values = {value for part in word.split(",") for value in _part(part, field)}
    return tuple(sorted({value % 7 for value in values} if field is _WEEKDAY else values))


def _part(part: str, field: _Field) -> range:
    found = re.fullmatch(r"(?:\*|(\w+)(?:-(\w+))?)(?:/(\d{1,4}))?", part, re.ASCII)
    if found is None:
        raise _bad(field, part, "expected *, a number, a range or a step, such as 5, 1-5 or */15")
    first, last, step = found.groups()
    top = 6 if field is _WEEKDAY else field.high
    start = _number(first, field) if first else field.low
    end = _number(last, field) if last else start if first and not step else max(top, start)
    if field is _WEEKDAY and end == 0 < start:  # As in fri-sun.
        end = 7
    if end < start:
        raise _bad(field, part, f"a range runs upwards. Write {start}-{top},{field.low}-{end}")
    if step and not 1 <= int(step) <= field.high:
        raise _bad(field, part, f"a step is 1 to {field.high}, since it starts afresh in each round of its field")
    return range(start, end + 1, int(step or 1))


def _number(text: str, field: _Field) -> int:
    if text.lower() in field.names:
        return field.low + field.names.index(text.lower())
    if not (text.isdecimal() and len(text) < 5 and field.low <= int(text) <= field.high):
        names = f", or {field.names[0]} to {field.names[-1]}" if field.names else ""
        raise _bad(field, text, f"expected {field.low} to {field.high}{names}")
    return int(text)


def _bad(field: _Field, text: str, problem: str) -> BadInputError:
    return BadInputError(f"--cron has {text[:40]!r} for the {field.title}: {problem}.")


def _written(values: tuple[int, ...] | None) -> str:
    if values is None:
        return "*"
    runs = [[value for _, value in run] for _, run in itertools.groupby(enumerate(values), lambda at: at[1] - at[0])]
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def _exists(moment: datetime) -> bool:
    """False for a time that the clocks jump over."""
    return moment.astimezone(UTC).astimezone(moment.tzinfo).replace(tzinfo=None) == moment.replace(tzinfo=None)
