"""From an entry in Cloud Logging back to the line that a task wrote."""

import json
import re
from datetime import UTC, datetime

from components.core.logs import MAX_LINE_BYTES
from components.targets.batch.job import Object

_TASK = re.compile(r"-group0-(\d+)(?:/|$)")
_LARGEST_EXACT = 2**53


def task_of(entry: Object) -> int:
    """-1 for a line that belongs to no task."""
    found = _TASK.search(entry.get("labels", {}).get("task_id", ""))
    return int(found[1]) if found else -1


def text_of(entry: Object) -> str:
    """Batch takes apart a line that is a JSON object, and its keys come back in any order."""
    if (parsed := entry.get("jsonPayload")) is None:
        return str(entry.get("textPayload", "")).removesuffix("\n")[:MAX_LINE_BYTES]
    mark = {"meshmark": None} if "meshmark" in parsed else {}  # A record is known by its first key.
    return json.dumps(mark | _normalized(parsed), separators=(",", ":"), ensure_ascii=False)[:MAX_LINE_BYTES]


def _normalized(fields: Object) -> Object:
    """Sorted, so that every step makes the same line of it; and with integers, which were stored as doubles."""

    def normalize(value: object) -> object:
        if isinstance(value, dict):
            return _normalized(value)
        if isinstance(value, list):
            return [normalize(item) for item in value]
        return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < _LARGEST_EXACT else value

    return {key: normalize(fields[key]) for key in sorted(fields)}


def to_nanoseconds(stamp: str) -> int:
    whole, _, fraction = stamp.removesuffix("Z").partition(".")
    return int(datetime.fromisoformat(f"{whole}Z").timestamp()) * 10**9 + int(fraction.ljust(9, "0"))


def to_rfc3339(nanoseconds: int) -> str:
    whole, fraction = divmod(nanoseconds, 10**9)
    return f"{datetime.fromtimestamp(whole, UTC):%Y-%m-%dT%H:%M:%S}.{fraction:09}Z"
