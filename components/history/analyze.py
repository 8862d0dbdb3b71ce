"""Replaying the gate over results from anywhere, in a CSV file."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from components.errors import BadInputError
from components.history.metrics import metric
from components.history.moments import DateOrder, Moment, read_moments
from components.history.numbers import DecimalMark, read_numbers
from components.history.replay import is_comparable, new_tracker
from components.history.sheet import Sheet, column_key, read_sheet
from components.history.tracker import Finding, Status, Tracker
from components.history.wording import describe_finding
from components.outcome import Outcome
from components.spec.gate import Gate

_UNSOUND = frozenset(outcome for outcome in Outcome if not outcome.is_sound)
_TRUE = frozenset({"true", "yes", "1"})
_NO_BREAK_SPACE = re.compile("[\u00a0\u2007\u202f]")


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Where the file keeps what the gate needs, and how it spells it."""

    name: str = "name"  # Empty if the file holds one benchmark.
    time: str = "time"
    metric: str = "step_time_s"
    lower_is_better: bool = True
    decimal: DecimalMark | None = None
    dates: DateOrder | None = None


@dataclass(frozen=True, kw_only=True)
class JudgedRow:
    where: str  # The file and line.
    name: str
    time: str
    value: float | None
    finding: Finding | None  # None for a row that was left out.
    reason: str

    @property
    def regressed(self) -> bool:
        return self.finding is not None and self.finding.status is Status.REGRESSED


def judge_rows(text: str, source: str, layout: Layout, gate: Gate) -> list[JudgedRow]:
    """One item for each row, in the file's order. Each is judged against the earlier rows of its name."""
    for column, flag in ((layout.time, "--time-column"), (layout.metric, "--metric")):
        if not column_key(column):
            raise BadInputError(f"{flag} is {column!r}, which names no column. Give the title of one in {source}.")
    needed = {layout.name: "--name-column", layout.time: "--time-column", layout.metric: "--metric"}
    sheet = read_sheet(text, source, {column: flag for column, flag in needed.items() if column})
    names = _names(sheet, layout.name) if layout.name else [""] * len(sheet.rows)
    times = sheet.column(layout.time)
    moments = read_moments(times, layout.dates)
    values = read_numbers(sheet.column(layout.metric), sheet.delimiter, layout.decimal)
    # `meshmark history --format csv` writes these, and with them the replay agrees with the gate.
    ids, keys, outcomes, drills, accepted = (
        [cell.text for cell in sheet.column(column)] if sheet.has(column) else [""] * len(sheet.rows)
        for column in ("run_id", "comparison_key", "outcome", "drill", "accepted")
    )
    # Shown as it is, if it holds percentages and not the fractions of meshmark's own metric.
    label = column_key(layout.metric)
    if metric(label).unit == "%" and any(value and value > 1 for value in values):
        label = f"{metric(label).label} (%)"
    trackers: dict[tuple[str, str], Tracker] = {}
    judged = {}
    for row in _in_order_of_time(names, moments):
        finding, value = None, values[row]
        if outcomes[row].lower() in _UNSOUND or drills[row].lower() in _TRUE:
            reason = f"Left out: the run was {'a drill' if drills[row].lower() in _TRUE else outcomes[row]}."
        elif value is None or not is_comparable(value):
            value, reason = None, f"Left out: {layout.metric} has no value above zero."
        else:
            fresh = new_tracker(gate, lower_is_better=layout.lower_is_better)
            tracker = trackers.setdefault((names[row], keys[row]), fresh)
            judge = tracker.accept if accepted[row].lower() in _TRUE else tracker.observe
            finding = judge(ids[row] or moments[row].text, value)
            reason = describe_finding(label, finding, gate.min_runs)
        judged[row] = JudgedRow(
            where=times[row].where, name=names[row], time=moments[row].text, value=value, finding=finding, reason=reason
        )
    return [judged[row] for row in range(len(sheet.rows))]


def lookalike_names(rows: Iterable[JudgedRow]) -> Iterator[str]:
    """A warning for each name that may be an earlier one, typed another way."""
    spellings: dict[str, list[str]] = defaultdict(list)
    for row in rows:
        known = spellings[" ".join(unicodedata.normalize("NFKC", row.name).casefold().split()).rstrip(".")]
        if row.name not in known:
            if known:
                yield (
                    f"{row.where}: {row.name!r} is judged apart from {known[0]!r}. "
                    "If they are one benchmark, spell them alike."
                )
            known.append(row.name)


def _names(sheet: Sheet, column: str) -> list[str]:
    cells = sheet.column(column)
    if blank := next((cell for cell in cells if not cell.text), None):
        raise BadInputError(f"{blank.where}: {column} is empty. Say on every row which benchmark it belongs to.")
    return [unicodedata.normalize("NFC", _NO_BREAK_SPACE.sub(" ", cell.text)) for cell in cells]


def _in_order_of_time(names: list[str], moments: list[Moment]) -> Iterator[int]:
    """Name by name. Rows of one date keep the file's order, which is from the bottom up where the newest come first."""
    times = [moment.order for moment in moments]
    by_name = defaultdict(list)
    for row, name in enumerate(names):
        by_name[name].append(row)
    all_fall = _falls(times)
    for rows in by_name.values():
        is_newest_first = all_fall or _falls([times[row] for row in rows])
        yield from sorted(reversed(rows) if is_newest_first else rows, key=times.__getitem__)


def _falls(times: list[float]) -> bool:
    return bool(times) and times[0] > times[-1] and times == sorted(times, reverse=True)
