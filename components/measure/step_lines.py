"""Steps from programs that print a line for each, or for every so many."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from pydantic_core import from_json

from components.measure.numbers import NOT_FINITE, NUMBER, as_number, objects_in
from components.measure.samples import BARE, Loss, Report
from components.spec.command import TIME_FIELDS
from trainer.records import Record

Fields = Mapping[str, Any]
Finder = Callable[[str], Fields | None]

_COUNTERS = (*TIME_FIELDS, BARE)
_BY_ARRIVAL = len(TIME_FIELDS)
_ABSENT = (None, "")
_LAST_STEP = 10**12
_NULLS = (None, "null", "None")
_STAND_IN = "9.87654321"

_MAXTEXT = re.compile(
    r"completed (?P<_profiler>profiler activation/deactivation )?step: (?P<step>\d+)"
    rf"(?(_profiler)|, seconds: (?P<step_time_s>{NUMBER}))(?:.{{0,400}}?, loss: (?P<loss>[^\s,]+))?"
)
_AXLEARN = re.compile(
    rf"step +(?P<step>\d+)\] (?:Average step time: (?P<step_time_s>{NUMBER}) seconds|loss=(?P<_loss_alone>\S+))"
)


class StepLines:
    def __init__(self, find: Finder) -> None:
        self._find = find
        self._leader = len(_COUNTERS)

    def read(self, text: str, time: float, begun_at: float) -> Record | None:
        if (fields := self._find(text)) is None:
            return None
        try:
            number = float(fields["step"])
            rank, seconds = _seconds(fields)
        except (TypeError, ValueError, OverflowError, ZeroDivisionError):
            return None
        if not 0 <= number < _LAST_STEP or (step := int(number)) != number:
            return None
        if fields.get("_loss_alone"):
            return None if (loss := as_number(fields["_loss_alone"])) is None else Loss(t=time, step=step, loss=loss)
        if fields.get("_profiler"):  # MaxText gives no time for such a step.
            rank = 0
        # This runs for every step of every host, and each further argument would cost more than an assignment.
        report = Report(t=time, step=step, seconds=seconds, counter=_COUNTERS[rank])
        if rank > self._leader:
            report.leads = False
        else:
            self._leader = rank
        if (printed := fields.get("loss", "")) != "":
            report.loss = as_number(printed)
            report.loss_is_null = report.loss is None and printed in _NULLS
        if "_left_out" in fields:
            report.left_out = fields["_left_out"]
        return report


def _seconds(fields: Fields) -> tuple[int, float]:
    """After the rank of the field that gives them."""
    value: Any
    if (value := fields.get("step_time_s")) not in _ABSENT:
        rank, seconds = 0, float(value)
    elif (value := fields.get("step_time_ms")) not in _ABSENT:
        rank, seconds = 1, float(value) / 1000
    elif (value := fields.get("steps_per_s")) not in _ABSENT:
        rank, seconds = 2, 1 / float(value)
    else:
        return _BY_ARRIVAL, math.nan
    if not 0 <= seconds < math.inf:
        raise ValueError(value)
    return rank, seconds


def find_json(text: str) -> Fields | None:
    if '"step"' not in text:
        return None
    try:  # The usual line, at a third of the cost.
        whole: Fields = from_json(text[text.index("{") :])
        if "step" in whole and ("step_time_s" in whole or text.count("{") == 1):
            return whole
    except (ValueError, TypeError):
        pass
    with_step = (fields for fields in objects_in(text) if "step" in fields)
    return max(with_step, key=lambda fields: [name in fields for name in TIME_FIELDS], default=None)


def find_maxtext(text: str) -> Fields | None:
    if (fields := _groups(_MAXTEXT.search(text))) and (fields["_profiler"] or "[Rampup Batch Size Phase]" in text):
        fields["_left_out"] = "PROFILED" if fields["_profiler"] else "RAMP_UP"
    return fields


def find_axlearn(text: str) -> Fields | None:
    return _groups(_AXLEARN.search(text))


def pattern_finder(pattern: str) -> Finder:
    expression = re.compile(pattern)
    has_loss = "loss" in expression.groupindex

    def find(text: str) -> Fields | None:
        fields = _groups(expression.search(text))
        if has_loss and not (fields and fields["loss"]) and NOT_FINITE.search(text):
            # A group that was written for digits does not match `nan`, so it is tried on a number in that place.
            retried = _groups(expression.search(NOT_FINITE.sub(_STAND_IN, text)))
            if retried and len(loss := retried.get("loss", "")) > 2 and _STAND_IN.startswith(loss):
                return retried | {"loss": math.nan}
        return fields

    return find


def _groups(match: re.Match[str] | None) -> dict[str, Any] | None:
    return match.groupdict("") if match else None
