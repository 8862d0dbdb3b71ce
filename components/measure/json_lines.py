"""JSON objects in a log line, among whatever else it holds."""

import json
from collections.abc import Iterator
from typing import Any

# A line may hold other braces before the object, but trying every one would be quadratic.
_MOST_BRACES = 8
_DECODER = json.JSONDecoder()


def objects_in(text: str) -> Iterator[dict[str, Any]]:
    """From left to right, each before those inside it."""
    start = -1
    for _ in range(_MOST_BRACES):
        if (start := text.find("{", start + 1)) < 0:
            return
        try:
            yield _DECODER.raw_decode(text, start)[0]
        except (ValueError, RecursionError):
            continue
