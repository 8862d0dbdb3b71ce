"""For a log in which the parser finds no step: the line that is closest to one, and the setting that reads it."""

import itertools
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from components.core.logs import LogLine
from components.core.text import printable
from components.measure.numbers import NUMBER
from components.measure.parsers import NAMED, Parser
from components.measure.samples import BARE, Report

_MOST_LINES = 20_000
_LONGEST_LINE = 1000
_QUOTED_CHARACTERS = 300
_NUMBERS = re.compile(rf"(?<![A-Za-z\d.])({NUMBER})")
_LABEL = re.compile(r"[A-Za-z_][\w/]*\W*$")
_UNIT = re.compile(r" ?([muµn]?s(ec(ond)?s?)?|millis(econds)?|min|h|steps?|it|iters?)(/[A-Za-z]+)?+\b(?![:=_/])")
_STEP_LABEL = re.compile(r"(step|iter|iteration|\bit|batch|update)s?\W*$|\[$", re.IGNORECASE)
# Each is tried on the words before a number, a #, and the text that follows the number.
_FIELDS = {
    "steps_per_s": r"(step|it|iter)s?(_per_|/)s(ec|econd)?\W*#|# ?(step|it|iter)s?/s",
    "step_time_ms": r"(^|[_\W])(?<!#)(ms|msec|millis(econd)?s)(/(step|it\w*)|_per_(step|it\w*))?[^\w,;|]*#"
    r"|# ?(ms|msec|millis)",
    "step_time_s": r"(step.?time|took|(?<!per)[_(\[]s(ec(ond)?s?)?|\bsec(ond)?s?|s(ec(ond)?s?)?(/|_per_)(step|it\w*))"
    r"[^\w,;|]*#|# ?s(ec(ond)?s?)?(/(step|it)|\b(?!/))",
    "loss": r"(^|[^\w/])(train(ing)?[_/])?loss\W*#",
}
_OF_ONE_STEP = re.compile(r"step|iter|batch|avg|average|/it|took", re.IGNORECASE)
# The time of the whole run, a rate of something else, or a unit that no group reads.
_OF_NO_STEP = re.compile(
    r"(total|elapsed|eta\b|remaining|left)(?!.*(step|iter|/it))"
    r"|(?<!step)(?<!steps)(?<!it)(?<!iter)(?<!iters)(/|[ _]per[ _])s(ec\w*)?\W*#"
    r"|#\s?([uµn]s|min|h)",
    re.IGNORECASE,
)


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
    """Whatever it suggests has read at least two different steps from these lines, with their times if it can."""
    sample = [LogLine(time, text[:_LONGEST_LINE]) for time, text in itertools.islice(lines, _MOST_LINES)]
    tries = itertools.chain(((name, None) for name in NAMED), (("regex", each) for each in _patterns(sample)))
    untimed = None
    for name, pattern in tries:
        parse = Parser(name, pattern)
        found = {record.step: (line, record) for line in sample if isinstance(record := parse(line), Report)}
        if len(found) > 1:
            line, report = found[max(found)]
            if report.counter != BARE:
                return Suggestion(line.text, name, pattern)
            untimed = untimed or Suggestion(line.text, name, pattern)
    return untimed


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
                ranked.append((bool(_STEP_LABEL.search(words[index])), len(rows), _pattern(words, rows, index)))
    has_step_word = any(each[0] for each in ranked)
    return [pattern for is_step, _, pattern in sorted(ranked, reverse=True)[:3] if is_step == has_step_word]


def _counts_up(column: Sequence[str]) -> bool:
    if len(column) < 2 or not all(map(str.isdecimal, column)):
        return False
    return sum(int(later) > int(earlier) for earlier, later in itertools.pairwise(column)) >= len(column) / 2


def _is_running_total(column: Sequence[str]) -> bool:
    values = [float(each) for each in column]
    rises = sum(later > earlier for earlier, later in itertools.pairwise(values))
    never_falls = all(later >= earlier for earlier, later in itertools.pairwise(values))
    return (rises > 0.9 * (len(values) - 1) or never_falls) and (rises >= 6 or values[-1] > 1.2 * values[0])


def _pattern(words: Sequence[str], rows: Sequence[Sequence[str]], step: int) -> str:
    """`words` are the texts before, between and after a line's numbers, and `rows` has those of each line."""
    labels = [found[0] if (found := _LABEL.search(each)) else each[-2:] for each in words[:-1]]
    groups = {step: rf"{_literal('[' if words[step].endswith('[') else labels[step])}(?P<step>\d+)"}
    groups[step] += r"\]" if words[step + 1].startswith("]") else ""
    # A number's unit may follow it, and is no part of the next one's label.
    units = [found[0] if (found := _UNIT.match(each)) else "" for each in words[1:]]
    before = [
        re.split(r"[,;|]\s*(?=\S)", each.removeprefix(unit))[-1][-60:]
        for each, unit in zip(words, ["", *units], strict=False)
    ]
    around = [f"{label}#{unit}" for label, unit in zip(before, units, strict=False)]
    times = [
        index
        for index, column in enumerate(zip(*rows, strict=True))
        if not (_is_running_total(column) or _OF_NO_STEP.search(around[index]))
    ]
    times.sort(key=lambda index: not _OF_ONE_STEP.search(around[index]))
    for places, names in ((times, list(_FIELDS)[:-1]), (range(len(labels)), ["loss"])):
        for index, name in itertools.product(places, names):
            if index not in groups and re.search(_FIELDS[name], around[index], re.IGNORECASE):
                groups[index] = rf"{_literal(before[index].lstrip(' ])'))}(?P<{name}>[-+\d.e]+){_literal(units[index])}"
                break
    return ".*?".join(groups[index] for index in sorted(groups))


def _literal(text: str) -> str:
    return re.escape(text).replace(r"\ ", " +")
