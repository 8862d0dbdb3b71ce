"""Columns of numbers and times in whatever spelling. The whole column settles what one cell leaves open."""

import re
import unicodedata
import warnings
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal, NamedTuple, get_args

from dateutil import parser

from components.errors import BadInputError
from components.history.sheet import Cell

_NO_VALUE = frozenset({"", "-", "\u2013", "\u2014", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"})
_NUMBER = re.compile(r"([-+]?[\d.,]*\d[.,]?)(e[-+]?\d{1,3})?(ms|s|sec|seconds|%)?")
_UNITS = {"ms": 0.001, "%": 0.01}
_MAY_BE_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_DAY_AND_MONTH = re.compile(r"(?:[^\W\d]+,? )?(\d{1,2})([/.-]) ?(\d{1,2})\2 ?\d{2,4}(?!\d)")
_ZONES = {"EST": -5, "EDT": -4, "PST": -8, "PDT": -7, "MST": -7, "MDT": -6, "CET": 1, "CEST": 2, "JST": 9}
_NO_DATE = datetime(1, 1, 1, tzinfo=UTC)

DecimalMark = Literal["point", "comma"]
DateOrder = Literal["day-first", "month-first"]


class Moment(NamedTuple):
    order: float
    text: str  # ISO 8601 if the cell was a date that can be read only one way; otherwise the cell as it is.


def read_numbers(cells: Sequence[Cell], delimiter: str, mark: DecimalMark | None) -> list[float | None]:
    """None for a cell that says there is no value."""
    found = [_number_parts(cell) for cell in cells]
    digits = [Cell(cell.where, parts[1]) for cell, parts in zip(cells, found, strict=True) if parts]
    decimal = _decimal_mark(digits, delimiter) if mark is None else "." if mark == "point" else ","
    return [parts and _number(cell, parts, decimal) for cell, parts in zip(cells, found, strict=True)]


def _number_parts(cell: Cell) -> re.Match[str] | None:
    text = re.sub(r"[\s'\u2019]", "", unicodedata.normalize("NFKC", cell.text).lower()).replace("\u2212", "-")
    if text in _NO_VALUE:
        return None
    if len(text) < 64 and (parts := _NUMBER.fullmatch(text)):
        return parts
    raise BadInputError(f"{cell.where}: {cell.text[:60]!r} is not a number. Correct it, or leave the cell empty.")


def _decimal_mark(digits: Sequence[Cell], delimiter: str) -> str:
    for _, text in digits:
        if (marks := re.findall("[.,]", text)) and not _MAY_BE_GROUPED.fullmatch(text):
            return marks[-1] if marks.count(marks[-1]) == 1 else "," if marks[-1] == "." else "."
    with_comma = next((cell for cell in digits if "," in cell.text), None)
    if with_comma is None:
        return "."
    if delimiter == ";" and not any("." in cell.text for cell in digits):
        return ","
    raise BadInputError(
        f"{with_comma.where}: the comma in {with_comma.text} may mark decimals or thousands. "
        "Say which marks decimals: --decimal comma or --decimal point."
    )


def _number(cell: Cell, parts: re.Match[str], decimal: str) -> float:
    group = "," if decimal == "." else "."
    if not re.fullmatch(rf"[-+]?(\d*|[1-9]\d{{0,2}}([{group}]\d{{3}})+)([{decimal}]\d*)?", parts[1]):
        raise BadInputError(
            f"{cell.where}: {cell.text!r} does not fit this column, where {decimal!r} marks decimals. "
            "Write all its numbers the same way."
        )
    return float(parts[1].replace(group, "").replace(decimal, ".") + (parts[2] or "")) * _UNITS.get(parts[3], 1.0)


def read_moments(cells: Sequence[Cell], order: DateOrder | None) -> list[Moment]:
    """Dates, or else plain numbers such as build numbers or Unix times. A date without a zone is in UTC."""
    if blank := next((cell for cell in cells if not cell.text), None):
        raise BadInputError(f"{blank.where}: there is no time. Fill it in, or remove the row if it is not a run.")
    if all(re.fullmatch(r"-?\d{1,20}([.,]\d+)?", cell.text) for cell in cells):
        return [Moment(float(cell.text.replace(",", ".")), cell.text) for cell in cells]
    unclear = [(cell, found) for cell in cells if (found := _DAY_AND_MONTH.match(cell.text))]
    if order := order or _evident_order(unclear):
        return [_moment(cell, order) for cell in cells]
    day_first, month_first = ([_moment(cell, each) for cell in cells] for each in get_args(DateOrder))
    if _ranks(day_first) != _ranks(month_first):
        cell = next(cell for cell, found in unclear if int(found[1]) != int(found[3]))
        raise BadInputError(
            f"{cell.where}: {cell.text} may start with the day or the month, and the order of the runs depends on it. "
            "Say which: --dates day-first or --dates month-first."
        )
    readings = zip(cells, day_first, month_first, strict=True)
    return [one if one == other else Moment(one.order, cell.text) for cell, one, other in readings]


def _evident_order(unclear: Sequence[tuple[Cell, re.Match[str]]]) -> DateOrder | None:
    if any(int(found[3]) > 12 for _, found in unclear):
        return "month-first"
    if all(found[2] == "." for _, found in unclear) or any(int(found[1]) > 12 for _, found in unclear):
        return "day-first"
    return None


def _moment(cell: Cell, order: DateOrder) -> Moment:
    with suppress(ValueError, OverflowError):
        return Moment(_seconds(datetime.fromisoformat(cell.text)), cell.text)
    found = _DAY_AND_MONTH.match(cell.text)
    if found and int(found[3 if order == "day-first" else 1]) > 12:
        raise BadInputError(f"{cell.where}: {cell.text} is not {order}, as other dates are. Write them all one way.")
    # dateutil reads GMT+2 as POSIX does, two hours behind; people and browsers mean ahead.
    text = re.sub(r"(?:GMT|UTC)(?=[-+]\d)|\(.*\)$", "", cell.text[:100])
    with suppress(ValueError, OverflowError, parser.UnknownTimezoneWarning), warnings.catch_warnings(action="error"):
        zones = {name: 3600 * hours for name, hours in _ZONES.items()}
        day_first = bool(found) and order == "day-first"
        time = parser.parse(text, default=_NO_DATE.replace(tzinfo=None), dayfirst=day_first, tzinfos=zones)
        if time.year != _NO_DATE.year:
            return Moment(_seconds(time), time.isoformat().removesuffix("T00:00:00"))
    raise BadInputError(
        f"{cell.where}: {cell.text[:60]!r} is not a date. Write it like 2026-03-14 or 2026-03-14T09:30:00+01:00."
    )


def _seconds(time: datetime) -> float:
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()


def _ranks(moments: Sequence[Moment]) -> list[int]:
    return sorted(range(len(moments)), key=lambda place: moments[place].order)
