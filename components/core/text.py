"""Reading text as people save it, and writing it for people."""

import difflib
import io
import json
import re
from collections.abc import Callable, Iterable

from components.core.errors import BadInputError

Warn = Callable[[str], None]

_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def decode_text(data: bytes, source: str) -> str:
    """From UTF-8, UTF-16 or UTF-32, with or without a byte-order mark. Lines end in LF."""
    try:
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInputError(f"{source}, line {line}: this is not UTF-8 or UTF-16 text. Save it as UTF-8.") from None


def near_match(word: str, choices: Iterable[str]) -> str:
    """A sentence that suggests the closest choice, with a space before it, or nothing."""
    matches = difflib.get_close_matches(word.lower()[:200], list(choices), n=1)
    return f" Did you mean {matches[0]}?" if matches else ""


def name_hosts(hosts: Iterable[int], most: int = 8) -> str:
    """`host 3`, `hosts 1 and 2`, or the first few of many."""
    numbers = [str(host) for host in sorted(hosts)]
    if len(numbers) == 1:
        return f"host {numbers[0]}"
    if len(numbers) > most:
        return f"hosts {', '.join(numbers[:most])} and {len(numbers) - most} more"
    return f"hosts {', '.join(numbers[:-1])} and {numbers[-1]}"


def printable(text: str) -> str:
    """A host's line as a terminal would leave it, without the escapes that could drive the reader's terminal."""
    redrawn = [part for part in without_colours(text).split("\r") if part]
    return _CONTROLS.sub("\ufffd", redrawn[-1]) if redrawn else ""


def without_colours(text: str) -> str:
    return _ESCAPES.sub("", text) if "\x1b" in text else text


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
