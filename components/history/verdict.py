"""From a measured result to its verdict."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from components.history.changes import changes_between, describe_changes, differences
from components.history.comparison import Comparison, Standing
from components.history.index import Entry, entries_before, read_results
from components.history.key import comparison_key, key_facts
from components.history.limits import check_limits, describe_limit
from components.history.replay import REPLAYED_RUNS, is_comparable, replay
from components.history.tracker import Status
from components.history.wording import describe_finding
from components.outcome import Outcome
from components.spec.gate import Gate
from components.spec.model import Spec
from components.store.blobs import Blobs, StoreError
from components.store.result import Result

_STEP_TIME = "step_time_s"
_MOST_WARNINGS = 5


def judge(result: Result, spec: Spec, blobs: Blobs) -> Result:
    """Applies the fixed limits and the history gate to a run that passed. Any other keeps its outcome and reason."""
    gate = spec.gate
    if result.outcome is Outcome.PASSED and (unmeasured := _unmeasured(result, gate)):
        result = result.model_copy(update={"outcome": Outcome.INVALID, "reason": unmeasured})
    past = _Past(blobs, result)
    if result.outcome in (Outcome.FAILED, Outcome.INVALID):
        with suppress(StoreError):
            return past.amended(past.since_last_pass())
    if result.outcome is not Outcome.PASSED:
        return result
    limits = check_limits(result.metrics, gate)
    try:
        comparison = past.compare(_compared_metrics(result, gate), gate).model_copy(update={"limits": limits})
    except StoreError as error:
        reason = f"The run finished, but its history could not be read, so it was not judged. {error}"
        return result.model_copy(update={"outcome": Outcome.UNAVAILABLE, "reason": reason})
    outcome, reason = _verdict(result, comparison)
    return past.amended(comparison, outcome=outcome, reason=reason)


def _unmeasured(result: Result, gate: Gate) -> str | None:
    measured = [name for name, value in result.metrics.items() if math.isfinite(value)]
    if missing := sorted({*gate.min, *gate.max, *(gate.history or ())}.difference(measured)):
        return (
            f"The gate needs {' and '.join(missing)}, which this run did not measure. "
            f"Change `gate`, or gate what it did measure: {', '.join(measured) or 'nothing'}."
        )
    if unfit := [name for name in gate.history or () if not is_comparable(result.metrics[name])]:
        return f"{unfit[0]} is {result.metrics[unfit[0]]:g}, and gate.history compares only values above zero."
    return None


def _compared_metrics(result: Result, gate: Gate) -> Sequence[str]:
    if gate.history is not None:
        return gate.history
    return [_STEP_TIME] if is_comparable(result.metrics.get(_STEP_TIME)) else []


def _verdict(result: Result, comparison: Comparison) -> tuple[Outcome, str]:
    regressions = [each.sentence for each in comparison.metrics.values() if each.status == Status.REGRESSED]
    problems = [*regressions, *(describe_limit(limit) for limit in comparison.limits if not limit.kept)]
    if not problems:
        sentences = [result.reason, *(each.sentence for name, each in comparison.metrics.items() if name != _STEP_TIME)]
        if step_time := comparison.metrics.get(_STEP_TIME):  # The reason has given the value already.
            sentences[0] = f"{result.reason.removesuffix('.')}, {step_time.sentence.partition(', ')[2]}"
        if comparison.reset:
            sentences.append(f"The baseline starts afresh: {describe_changes(comparison.reset)}.")
        return Outcome.PASSED, " ".join(filter(None, sentences))
    if since := comparison.changed_since:
        last = f"the last good run, {since}"
        changes = describe_changes(comparison.changes)
        problems.append(f"Changed since {last}: {changes}." if changes else f"Nothing recorded changed since {last}.")
    if regressions and not result.drill:
        problems.append(f"If this is intended, run `meshmark accept {result.run_id}`.")
    return Outcome.REGRESSED, " ".join(problems)


class _Past:
    """The earlier runs of one result's benchmark. Each is read at most once."""

    def __init__(self, blobs: Blobs, result: Result) -> None:
        self._blobs = blobs
        self._result = result
        self._read: dict[str, Result | None] = {}
        self._warnings: list[str] = []

    def amended(self, comparison: Comparison, **update: Any) -> Result:
        warnings = sorted(self._warnings)
        if (more := len(warnings) - _MOST_WARNINGS) > 0:
            warnings[_MOST_WARNINGS:] = [f"{more} more stored files were skipped. `meshmark history` names them."]
        notes = [*self._result.notes, *warnings]
        return self._result.model_copy(update={"comparison": comparison.to_json(), "notes": notes, **update})

    def since_last_pass(self) -> Comparison:
        return Comparison(**self._changes(_last_pass(entries_before(self._blobs, self._result))))

    def compare(self, metrics: Sequence[str], gate: Gate) -> Comparison:
        key = comparison_key(self._result)
        measured = [entry for entry in entries_before(self._blobs, self._result) if entry.in_baseline]
        comparable = [entry for entry in measured if entry.key == key]
        standings = self._standings(comparable, metrics, gate) if metrics else {}
        regressed = next((each for each in standings.values() if each.status == Status.REGRESSED), None)
        if regressed:
            changes = self._changes(regressed.last_good, regressed.since)
        else:
            changes = self._changes(_last_pass(comparable))
        previous = self._get(measured[-1].run_id) if standings and measured and not comparable else None
        reset = differences(key_facts(previous), key_facts(self._result)) if previous else []
        return Comparison(key=key, metrics=standings, reset=reset, **changes)

    def _standings(self, past: Sequence[Entry], metrics: Sequence[str], gate: Gate) -> dict[str, Standing]:
        result = self._result
        trails, read = replay(self._blobs, result.name, past, metrics, gate, self._warn)
        self._read |= read
        standings = {}
        for name, trail in trails.items():
            finding = trail.add(result.run_id, result.ended_at, result.metrics[name])
            sentence = describe_finding(name, finding, gate.min_runs)
            standings[name] = Standing(**asdict(finding), sentence=sentence, trend=trail.marks[-REPLAYED_RUNS:])
        return standings

    def _changes(self, last_good: str | None, first_bad: str | None = None) -> dict[str, Any]:
        if (before := self._get(last_good)) is None:
            return {}
        between = None if first_bad == self._result.run_id else self._get(first_bad)
        return {"changed_since": last_good, "changes": changes_between(before, self._result, between)}

    def _get(self, run_id: str | None) -> Result | None:
        if run_id is None:
            return None
        if run_id not in self._read:
            self._read[run_id] = next(read_results(self._blobs, [run_id], self._warn), None)
        return self._read[run_id]

    def _warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.append(message)


def _last_pass(past: Sequence[Entry]) -> str | None:
    return next((entry.run_id for entry in reversed(past) if entry.outcome == Outcome.PASSED), None)
