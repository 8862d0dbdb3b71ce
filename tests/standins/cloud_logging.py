"""Cloud Logging's entries.list, with as much of its query language as meshmark uses."""

import json
import math
import operator
import re
import time
from bisect import bisect_left, bisect_right, insort
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from itertools import compress

from tests.standins.discovery import GoogleStandIn, ServiceError, Violation

_TOKEN = re.compile(r'\s*(?:(AND|OR|\(|\))|([\w.]+)(=~|>=|<=|=|:)("[^"\\]*"|[A-Z]+))')
_TIME, _PLACE = operator.itemgetter("timestamp"), operator.itemgetter("timestamp", "insertId")
_SEVERITIES = ["DEFAULT", "DEBUG", "INFO", "NOTICE", "WARNING", "ERROR", "CRITICAL"]
_OPERATORS = {
    "=": operator.eq,
    ">=": operator.ge,
    "<=": operator.le,
    ":": lambda text, part: part.lower() in text.lower(),
    "=~": lambda text, pattern: re.search(pattern, text),
}


def stamp(at=None):
    """Of fixed width, so that these sort as text."""
    return f"{datetime.fromtimestamp(at or time.time(), UTC):%Y-%m-%dT%H:%M:%S.%f}000Z"


class CloudLogging(GoogleStandIn):
    api = "logging.v2"

    def __init__(self):
        super().__init__()
        self.entries = []  # Oldest first.
        self.task_id = "{}-group0-{}"  # Batch's documentation also shows task/UID-group0-N/0/0.
        self.quota = math.inf  # Reads that are answered in any minute. A refused one does not count.
        self.answered_at = []
        self.page_size = 1000
        self.empty_pages = 0  # With which each search begins, as when the service has run out of time.

    def write(self, job, task, text, *, at=None, source="task", severity="INFO"):
        with self.lock:
            insort(
                self.entries,
                {
                    "logName": f"projects/{job['name'].split('/')[1]}/logs/batch_{source}_logs",
                    "labels": {"job_uid": job["uid"], "task_id": self.task_id.format(job["uid"], task)},
                    "timestamp": stamp(at),
                    "insertId": f"{len(self.entries):08}",
                    "severity": severity,
                    **_payload(text),
                },
                key=_PLACE,
            )

    def entries_list(self, call):
        body = call.body
        if len(body["filter"]) > 20_000 or body["orderBy"] not in ("timestamp asc", "timestamp desc"):
            raise Violation("The filter is too long, or the order is unknown")
        if sum(at > time.time() - 60 for at in self.answered_at) >= self.quota:
            raise ServiceError(
                429, "Quota exceeded for quota metric 'Read requests' and limit 'Read requests per minute'"
            )
        self.answered_at.append(time.time())
        if (first := int(body.get("pageToken", -self.empty_pages))) < 0:
            return {"nextPageToken": str(first + 1)}
        found = _parse(body["filter"])(self.entries)
        ordered = found[::-1] if body["orderBy"].endswith("desc") else found
        last = first + min(body["pageSize"], self.page_size)
        reply = {"entries": ordered[first:last], "nextPageToken": last < len(ordered) and str(last)}
        return {key: value for key, value in reply.items() if value}


def _payload(line):
    """Batch stores a line that is a JSON object as a Struct, whose keys have no order and whose numbers are doubles."""
    with suppress(ValueError):
        parsed = json.loads(line, parse_int=float, object_pairs_hook=lambda pairs: dict(reversed(pairs)))
        if isinstance(parsed, dict):
            return {"jsonPayload": parsed}
    return {"textPayload": line}


def _parse(text):
    """A function from entries to those that match."""
    if _TOKEN.sub("", text):
        raise Violation(f"Cannot parse the filter {text}")
    tokens = [match[1] or match.groups()[1:] for match in _TOKEN.finditer(text)]

    def joined(word, combine, part):
        parts = [part()]
        while tokens[:1] == [word]:
            del tokens[0]
            parts.append(part())
        return parts[0] if len(parts) == 1 else partial(combine, parts)

    def expression():  # Unlike in most languages, OR binds more tightly than AND.
        return joined("AND", _all, lambda: joined("OR", _any, term))

    def term():
        if (token := tokens.pop(0)) != "(":
            return _comparison(*token)
        inner = expression()
        assert tokens.pop(0) == ")"
        return inner

    matches = expression()
    assert not tokens
    return matches


def _all(parts, entries):
    for part in sorted(parts, key=lambda each: getattr(each, "func", None) is not _in_time):  # The cheapest first.
        entries = part(entries)
    return entries


def _any(parts, entries):
    return sorted({id(entry): entry for part in parts for entry in part(entries)}.values(), key=_PLACE)


def _in_time(sign, when, entries):
    if sign == ">=":
        return entries[bisect_left(entries, when, key=_TIME) :]
    return entries[: bisect_right(entries, when, key=_TIME)]


def _comparison(field, sign, value):
    if field == "timestamp" and sign in (">=", "<="):
        return partial(_in_time, sign, value.strip('"'))
    key, _, label = field.partition(".")
    order = _SEVERITIES.index if field == "severity" else str
    holds, wanted = _OPERATORS[sign], order(value.strip('"'))

    def matching(entries):
        values = [each[key].get(label, "") if label else each.get(key, "") for each in entries]
        accepted = {each for each in set(values) if holds(order(each), wanted)}
        return list(compress(entries, map(accepted.__contains__, values)))

    return matching
