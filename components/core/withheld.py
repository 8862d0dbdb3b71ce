"""Credentials that were taken out of a spec. A mark stands for each, and only this process's memory has the value."""

import re
from collections.abc import Iterator

MARK = re.compile(r"\[secret(?: (\d{1,6}))?]")
# By the spec's dotted key. The specs of an A/B or a suite may have several for one key, so later marks are numbered.
# The local engine passes this to its steps through a pipe.
VALUES: dict[str, list[str]] = {}


def withhold(key: str, value: str) -> str:
    """Returns its mark."""
    known = VALUES.setdefault(key, [])
    if value not in known:
        known.append(value)
    return f"[secret {place + 1}]" if (place := known.index(value)) else "[secret]"


def restored(key: str, text: str) -> str | None:
    """None if a mark in it comes from another command, whose values are gone."""
    try:
        return MARK.sub(lambda mark: VALUES[key][int(mark[1] or 1) - 1], text)
    except LookupError:
        return None


def values() -> Iterator[str]:
    return (value for known in VALUES.values() for value in known)
