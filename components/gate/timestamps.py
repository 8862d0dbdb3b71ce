"""A column of times in whatever spelling. The whole column settles what one cell leaves open."""

import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from dateutil import parser

from components.core.errors import BadInputError
from components.gate.csv_input import Cell
from components.gate.csv_numbers import DecimalMark, read_numbers

# Three numbers that do not start with a whole year, perhaps after a time of day or a weekday.
_SHORT_DATE = re.compile(
    r"(?:\d\d?:\d\d\S* )?(?:[^\W\d]+,? )?"
    r"(?P<first>\d\d?)(?P<mark>[/.-]) ?(?P<second>\d\d?)(?P=mark) ?(?P<last>\d{2,4})(?!\d)"
)
# Both parsers would take the minutes of 2026-01-08T09-05 for a zone, or those of 09.30 for a fraction of a second.
_TIME_WITHOUT_COLONS = re.compile(r"\d{4}-\d\d-\d\d.\d\d[-_.]\d\d([-_.]\d\d)?")
_VERSION = re.compile(r"\d\d?\.\d+\.\d")  # dateutil would take the last digit for a year.
_TWO_PART_VERSION = re.compile(r"\d+\.\d+0|\d\d?\.[1-9]\d\d?")  # Of those whose order as numbers can differ.
_ZONES = {"EST": -5, "EDT": -4, "PST": -8, "PDT": -7, "MST": -7, "MDT": -6, "CET": 1, "CEST": 2, "JST": 9}
_NO_DATE = datetime(1, 1, 1, tzinfo=UTC)

DateOrder = Literal["day-first", "month-first", "year-first"]


class Timestamp(NamedTuple):
    order: float
    text: str  # ISO 8601 if the cell was a date that can be read only one way; otherwise the cell as it is.


def read_timestamps(cells: Sequence[Cell], order: DateOrder | None, mark: DecimalMark | None) -> list[Timestamp]:
    """Dates, or else plain numbers such as build numbers or Unix times. A date without a zone is in UTC."""
    if blank := next((cell for cell in cells if not cell.text), None):
        raise BadInputError(f"{blank.where}: there is no time. Fill it in, or remove the row if it is not a run.")
    if all(re.fullmatch(r"-?\d{1,20}([.,]\d{1,40})?", cell.text) for cell in cells):
        return _counted(cells, mark)
    short = [(cell, found) for cell in cells if (found := _SHORT_DATE.match(cell.text))]
    if order := order or _unambiguous_order(short):
        return [_moment(cell, order) for cell in cells]
    day_first = [_moment(cell, "day-first") for cell in cells]
    month_first = [_moment(cell, "month-first") for cell in cells]
    if _ranks(day_first) != _ranks(month_first):
        cell = next(cell for cell, found in short if int(found["first"]) != int(found["second"]))
        raise BadInputError(
            f"{cell.where}: {cell.text} may start with the day or the month, and the order of the runs depends on it. "
            "Say which: --dates day-first or --dates month-first."
        )
    readings = zip(cells, day_first, month_first, strict=True)
    return [one if one == other else Timestamp(one.order, cell.text) for cell, one, other in readings]


def _counted(cells: Sequence[Cell], mark: DecimalMark | None) -> list[Timestamp]:
    orders = {cell.text: number or 0.0 for cell, number in zip(cells, read_numbers(cells, mark), strict=True)}
    as_versions = [[int(part) for part in re.findall(r"-?\d+", text)] for text in orders]
    cell = next((cell for cell in cells if _TWO_PART_VERSION.fullmatch(cell.text)), None)
    if cell and _is_in_order(as_versions) and not _is_in_order(list(orders.values())):
        raise BadInputError(
            f"{cell.where}: {cell.text} looks like a version, and as numbers these are in another order. "
            "Name a column of dates or build numbers with --time-column."
        )
    return [Timestamp(orders[cell.text], cell.text) for cell in cells]


def _is_in_order(values: list[float] | list[list[int]]) -> bool:
    return values in (sorted(values), sorted(values, reverse=True))


def _unambiguous_order(short: Sequence[tuple[Cell, re.Match[str]]]) -> DateOrder | None:
    firsts, seconds, lasts = ({int(found[part]) for _, found in short} for part in ("first", "second", "last"))
    if any(second > 12 for second in seconds):
        return "month-first"
    if len(lasts) > len(firsts) and min(lasts) + 1 < max(lasts) <= 31:  # The supposed year moves as a day would.
        cell = short[0][0]
        raise BadInputError(
            f"{cell.where}: {cell.text} may start or end with the year. "
            "Say which: --dates year-first, --dates day-first or --dates month-first."
        )
    if any(first > 12 for first in firsts):
        return "day-first"
    return None


def _moment(cell: Cell, order: DateOrder) -> Timestamp:
    text = cell.text[:100]
    if _TIME_WITHOUT_COLONS.fullmatch(text):
        raise BadInputError(f"{cell.where}: the time in {text} has no colons. Write it like 2026-03-14T09:30:00.")
    with suppress(ValueError, OverflowError):
        return Timestamp(_seconds(datetime.fromisoformat(text)), text)
    short = _SHORT_DATE.match(text)
    if short and int(short["first" if order == "month-first" else "second"]) > 12:
        raise BadInputError(f"{cell.where}: {cell.text} is not {order}, as other dates are. Write them all one way.")
    if time := _parsed(text, order if short else None):
        return Timestamp(_seconds(time), time.isoformat().removesuffix("T00:00:00"))
    raise BadInputError(
        f"{cell.where}: {cell.text[:60]!r} is not a date. Write it like 2026-03-14 or 2026-03-14T09:30:00+01:00."
    )


def _parsed(text: str, order: DateOrder | None) -> datetime | None:
    if _VERSION.fullmatch(text):
        return None
    text = re.sub(r"(?:GMT|UTC)(?=[-+]\d)", "", text)  # dateutil reads GMT+2 as POSIX does, two hours behind.
    with suppress(ValueError, OverflowError, parser.UnknownTimezoneWarning), warnings.catch_warnings(action="error"):
        time = parser.parse(
            text,
            default=_NO_DATE.replace(tzinfo=None),
            dayfirst=order == "day-first",
            yearfirst=order == "year-first",
            tzinfos={name: 3600 * hours for name, hours in _ZONES.items()},
        )
        return None if time.year == _NO_DATE.year else time
    return None


def _seconds(time: datetime) -> float:
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()


def _ranks(moments: Sequence[Timestamp]) -> list[int]:
    return sorted(range(len(moments)), key=lambda place: moments[place].order)
