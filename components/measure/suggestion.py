"""For a log in which the parser finds no step: the line that is closest to one, and the setting that reads it."""

import itertools
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from components.contracts.logs import LogLine
from components.core.text import printable
from components.measure.numbers import NUMBER
from components.measure.parsers import NAMED, Parser
from components.measure.samples import Report

_MOST_LINES = 20_000
_LONGEST_LINE = 1000
_QUOTED_CHARACTERS = 300
_NUMBERS = re.compile(rf"(?<![A-Za-z\d.])({NUMBER})")
_LABEL = re.compile(r"[A-Za-z_][\w/]*\W*$")
_STEP_LABEL = re.compile(r"(step|iter|iteration|\bit|batch|update)s?\W*$|\[$", re.IGNORECASE)
# Each is tried on a number's label, a #, and the text that follows the number.
_FIELDS = {
    "steps_per_s": r"(step|it|iter)s?(_per_|/)s(ec|econd)?\W*#|# ?(step|it|iter)s?/s",
    "step_time_ms": r"[_\W]ms\W*#|# ?ms\b",
    "step_time_s": r"(step_?time(_s)?|took|s(ec)?/(step|it)|sec(ond)?s?_per_step)\W*#|# ?s(ec)?/(step|it)",
    "loss": r"^(train(ing)?[_/])?loss\W*#",
}


class Suggestion(NamedTuple):
    line: str
    parser: str
    pattern: str | None = None

    @property
    def overrides(self) -> list[str]:
        return [f"workload.parser={self.parser}", *([f"workload.pattern={self.pattern}"] if self.pattern else [])]

    def __str__(self) -> str:
        line = printable(self.line).strip()[:_QUOTED_CHARACTERS]
        return f"The closest line is `{line}`, which this reads: {shlex.join(self.overrides)}."


def suggest(lines: Iterable[LogLine]) -> Suggestion | None:
    """Whatever it suggests has read at least two different steps from these lines."""
    sample = [LogLine(time, text[:_LONGEST_LINE]) for time, text in itertools.islice(lines, _MOST_LINES)]
    tries = itertools.chain(((name, None) for name in NAMED), (("regex", each) for each in _patterns(sample)))
    for name, pattern in tries:
        parse = Parser(name, pattern)
        found = {record.step: line for line in sample if isinstance(record := parse(line), Report)}
        if len(found) > 1:
            return Suggestion(found[max(found)].text, name, pattern)
    return None


def _patterns(lines: Sequence[LogLine]) -> list[str]:
    """From lines that differ only in their numbers, one of which counts up. Those with a word for a step come first."""
    shapes = defaultdict[tuple[str, ...], list[list[str]]](list)
    for line in lines:
        parts = _NUMBERS.split(re.sub(r"\s+", " ", printable(line.text)))
        shapes[tuple(parts[::2])].append(parts[1::2])
    ranked = []
    for words, rows in shapes.items():
        for index, column in enumerate(zip(*rows, strict=True)):
            if _counts_up(column) and (_STEP_LABEL.search(words[index]) or _LABEL.search(words[index])):
                ranked.append((bool(_STEP_LABEL.search(words[index])), len(rows), _pattern(words, index)))
    return [pattern for *_, pattern in sorted(ranked, reverse=True)[:3]]


def _counts_up(column: Sequence[str]) -> bool:
    if len(column) < 2 or not all(map(str.isdecimal, column)):
        return False
    return sum(int(later) > int(earlier) for earlier, later in itertools.pairwise(column)) >= len(column) / 2


def _pattern(words: Sequence[str], step: int) -> str:
    """`words` are the texts before, between and after a line's numbers."""
    labels = [found[0] if (found := _LABEL.search(each)) else each[-2:] for each in words[:-1]]
    groups = {step: rf"{_literal('[' if words[step].endswith('[') else labels[step])}(?P<step>\d+)"}
    groups[step] += r"\]" if words[step + 1].startswith("]") else ""
    for names in (list(_FIELDS)[:-1], ["loss"]):
        for index, name in itertools.product(range(len(labels)), names):
            if index not in groups and re.search(_FIELDS[name], f"{labels[index]}#{words[index + 1]}", re.IGNORECASE):
                unit = re.match(r" ?[A-Za-z/]+", words[index + 1])
                is_named = unit is None or re.search(_FIELDS[name], f"{labels[index]}#", re.IGNORECASE)
                group = rf"(?P<{name}>[-+\d.e]+)"
                groups[index] = (
                    _literal(labels[index]) + group if is_named else group + _literal(unit[0] if unit else "")
                )
                break
    return ".*?".join(groups[index] for index in sorted(groups))


def _literal(text: str) -> str:
    return re.escape(text).replace(r"\ ", " +")
