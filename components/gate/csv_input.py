"""The rows of a CSV file, as people and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import charset_normalizer

from components.core.errors import BadInputError
from components.core.text import Warn, near_match

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_DELIMITERS = ",;\t|"
_MOST_TITLE_LINES = 50


class Cell(NamedTuple):
    where: str  # The file and line, for messages.
    text: str


@dataclass(frozen=True)
class CsvTable:
    source: str
    header: Sequence[str]  # As `column_key` spells them.
    rows: Sequence[tuple[int, Sequence[str]]]  # The line of each, and its cells.

    def has(self, column: str) -> bool:
        return column_key(column) in self.header

    def column(self, column: str) -> list[Cell]:
        if self.header.count(column_key(column)) > 1:
            raise BadInputError(f"{self.source} has more than one column called {column}. Rename all but one.")
        place = self.header.index(column_key(column))
        return [
            Cell(f"{self.source}, line {line}", cells[place] if place < len(cells) else "") for line, cells in self.rows
        ]


def column_key(title: str) -> str:
    """One spelling for `step_time_s`, `Step Time (s)` and `step-time-s`."""
    return "_".join(re.findall(r"[^\W_]+", title.lower()))


def decode_sheet(data: bytes, source: str, warn: Warn) -> str:
    """Excel's plain CSV is in Windows-1252."""
    if (found := charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS).best()) is None:
        raise BadInputError(f"{source} is not UTF-8 or UTF-16 text. Save it as UTF-8.")
    if found.encoding == "cp1252":
        warn(f"{source} is not UTF-8, and was read as Windows-1252. If names look wrong, save it as UTF-8.")
    return io.StringIO(str(found), newline=None).read()


def read_csv(text: str, source: str, needed: Mapping[str, str]) -> CsvTable:
    """`needed` maps each column that must be there to the flag that would name another."""
    text = text.replace("\ufeff", "")  # Files that were joined have a byte-order mark each.
    if not text.strip():
        raise BadInputError(f"{source} is empty. It needs a header with {', '.join(needed)}, and a row for each run.")
    lines = text.split("\n")
    start, delimiter, header = _find_header(lines, source, needed)
    width = max(place for place, title in enumerate(header) if title) + 1
    ends_in_needed = header[width - 1] in map(column_key, needed)
    rows = []
    for line, cells in islice(_records(lines, start, delimiter, source), 1, None):
        if not any(cells) or _is_comment(cells) or [column_key(cell) for cell in cells[:width]] == header[:width]:
            continue
        # A header that ends in a comma has room for the second half of `1,95`.
        is_split_number = delimiter == "," and ends_in_needed and _are_two_integers(cells[width - 1 :])
        if any(cells[len(header) :]) or is_split_number:
            raise BadInputError(
                f"{source}, line {line}: there are {len(cells)} fields, and the header has {width}. "
                f"Put quotes around a value that holds {delimiter!r}."
            )
        rows.append((line, cells))
    return CsvTable(source, header, rows)


def _is_comment(cells: Sequence[str]) -> bool:
    """`#123` and `#N/A` are values."""
    return cells[0].startswith("# ") or (cells[0].startswith("#") and not any(cells[1:]))


def _are_two_integers(cells: Sequence[str]) -> bool:
    return len(cells) > 1 and cells[0].isdecimal() and cells[1].isdecimal()


def _find_header(lines: list[str], source: str, needed: Mapping[str, str]) -> tuple[int, str, list[str]]:
    """The line and the delimiter that give the most of the needed columns."""
    wanted = {column_key(column) for column in needed}
    candidates = [
        (start, delimiter, [column_key(title) for title in _titles(line, delimiter)])
        for start, line in islice((each for each in enumerate(lines) if each[1].strip()), _MOST_TITLE_LINES)
        for delimiter in _DELIMITERS
    ]
    found = max(candidates, key=lambda each: (len(wanted.intersection(each[2])), sum(map(bool, each[2])) > 1))
    start, _, header = found
    for column, flag in needed.items():
        if column_key(column) not in header:
            raise BadInputError(
                f"{source} has no column {column}.{near_match(column, header)} Line {start + 1} has: "
                f"{', '.join(filter(None, header))[:300]}. Name the right one with {flag}."
            )
    return found


def _titles(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line[: csv.field_size_limit() - 1]], delimiter=delimiter, skipinitialspace=True))


def _records(lines: list[str], start: int, delimiter: str, source: str) -> Iterator[tuple[int, list[str]]]:
    # An unclosed quote would swallow the rest of the file in silence. It shows by swallowing this last line too.
    text = "\n".join([*lines[start:], "end"])
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = start + 1
    try:
        for cells in reader:
            if start + reader.line_num <= len(lines):
                yield line, [cell.strip() for cell in cells]
            elif line <= len(lines):
                raise BadInputError(f"{source}, line {line}: a quote opens and never closes. Close it, or remove it.")
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise BadInputError(f"{source}, line {line}: {error}. Look for a quote that never closes.") from None
