"""A column of numbers in whatever spelling. The whole column settles what one cell leaves open."""

import re
from collections.abc import Sequence
from typing import Literal

from components.core.errors import BadInputError
from components.gate.csv_input import Cell

_NO_VALUE = re.compile(r"|nan|[-+]?inf(inity)?|#n/a|#[a-z/0]+[!?]")  # The last two are a spreadsheet's errors.
_NUMBER = re.compile(r"([-+]?[\d.,]*\d[.,]?)(e[-+]?\d{1,3})?(ms|s|%)?")
_UNITS = {"ms": 0.001, "%": 0.01}
_MAY_BE_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")

DecimalMark = Literal["point", "comma"]


def read_numbers(cells: Sequence[Cell], mark: DecimalMark | None) -> list[float | None]:
    """None for a cell that says there is no value."""
    found = [_number_parts(cell) for cell in cells]
    digits = [Cell(cell.where, parts[1]) for cell, parts in zip(cells, found, strict=True) if parts]
    decimal = _decimal_mark(digits) if mark is None else "." if mark == "point" else ","
    return [parts and _number(cell, parts, decimal) for cell, parts in zip(cells, found, strict=True)]


def _crosses_a_thousand(cells: Sequence[Cell]) -> bool:
    """Whether the column is like 987 and 1.012, which lie close together only if the mark groups thousands."""
    marked = [cell.text for cell in cells if re.search("[.,]", cell.text)]
    if not (marked and all(map(_MAY_BE_GROUPED.fullmatch, marked))):
        return False
    least = min(abs(float(text.replace(",", "."))) for text in marked)
    return any(re.fullmatch(r"\d{1,3}", cell.text) and int(cell.text) > 100 * least for cell in cells)


def _number_parts(cell: Cell) -> re.Match[str] | None:
    text = re.sub(r"[\s'\u2019]", "", cell.text.lower())  # These may group thousands.
    if _NO_VALUE.fullmatch(text):
        return None
    if len(text) < 64 and (parts := _NUMBER.fullmatch(text)):
        return parts
    raise BadInputError(f"{cell.where}: {cell.text[:60]!r} is not a number. Correct it, or leave the cell empty.")


def _decimal_mark(digits: Sequence[Cell]) -> str:
    for _, text in digits:
        if (marks := re.findall("[.,]", text)) and not _MAY_BE_GROUPED.fullmatch(text):
            return marks[-1] if marks.count(marks[-1]) == 1 else "," if marks[-1] == "." else "."
    with_point, with_comma = (next((cell for cell in digits if mark in cell.text), None) for mark in ".,")
    unclear = with_comma or with_point
    if unclear is None or not (with_comma or _crosses_a_thousand(digits)):
        return "."
    raise BadInputError(
        f"{unclear.where}: the {'comma' if with_comma else 'point'} in {unclear.text} may mark decimals or thousands. "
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
