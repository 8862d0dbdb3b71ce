"""Step records from the logs of other people's programs."""

import json
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from components.targets.base import LogLine
from components.text import without_colours
from trainer.records import Step

Parser = Callable[[LogLine], Step | None]

_NUMBER = r"[-+]?(?:\d+\.?\d*(?:[eE][-+]?\d+)?|nan|inf)"
_PATTERNS = {
    "maxtext": rf"completed step: (?P<step>\d+), seconds: (?P<step_time_s>{_NUMBER})"
    rf"(?:.{{0,400}}?, loss: (?P<loss>{_NUMBER}))?",
    "axlearn": rf"step +(?P<step>\d+)\] Average step time: (?P<step_time_s>{_NUMBER}) seconds",
}
_EXAMPLES = {
    "json": '{"step": 3, "step_time_s": 1.2}',
    "maxtext": "completed step: 3, seconds: 1.200",
    "axlearn": "step 100] Average step time: 1.2 seconds",
}
# A line may hold other braces before the object, but trying every one would be quadratic.
_MOST_BRACES = 8
_LAST_STEP = 10**12
_DECODER = json.JSONDecoder()


def make_parser(name: str, pattern: str | None = None) -> Parser:
    if name == "none":
        return lambda line: None
    find = _find_json if name == "json" else _finder(re.compile(pattern or _PATTERNS[name]))

    def parse(line: LogLine) -> Step | None:
        # A progress bar redraws one line, and its last drawing is the newest.
        for part in reversed(without_colours(line.text).split("\r")):
            if (fields := find(part)) is not None and (step := _as_step(fields, line.time)) is not None:
                return step
        return None

    return parse


def wanted_lines(name: str, pattern: str | None = None) -> str:
    """What a program must print for this parser, as a sentence."""
    if name in _EXAMPLES:
        return f"workload.parser {name} wants lines like `{_EXAMPLES[name]}`."
    return f"workload.pattern wants lines that match `{pattern}`, with numbers in its groups." if pattern else ""


def _finder(expression: re.Pattern[str]) -> Callable[[str], Mapping[str, Any] | None]:
    return lambda text: match.groupdict() if (match := expression.search(text)) else None


def _find_json(text: str) -> Mapping[str, Any] | None:
    start = -1
    for _ in range(_MOST_BRACES if '"step_time_s"' in text else 0):
        if (start := text.find("{", start + 1)) < 0:
            break
        try:
            fields: dict[str, Any] = _DECODER.raw_decode(text, start)[0]
        except (ValueError, RecursionError):
            continue
        if "step" in fields and "step_time_s" in fields:
            return fields
    return None


def _as_step(fields: Mapping[str, Any], time: float) -> Step | None:
    try:
        step, seconds = float(fields["step"]), float(fields["step_time_s"])
        loss = None if fields.get("loss") in (None, "") else float(fields["loss"])
    except (TypeError, ValueError, OverflowError):
        return None
    if not (step.is_integer() and 0 <= step < _LAST_STEP and math.isfinite(seconds) and seconds >= 0):
        return None
    return Step(t=time, step=int(step), seconds=seconds, loss=loss)
