"""Numbers and JSON objects as programs print them, among whatever else a line holds."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_NOT_FINITE = r"(?<![\w.])[-+]?(?:\.?(?:[qs]?nan|inf(?:inity)?)(?![\w-])|∞|1\.#[a-z]+)"
# As in `Array(2.3, dtype=float32)`, `np.float32(2.3)`, `[2.3]` or "2.3".
_WRAPPER = r"""(?:[\w.]{1,24}\()?[\["' ]{0,4}"""

NOT_FINITE = re.compile(_NOT_FINITE, re.IGNORECASE)
_WRAPPED = re.compile(rf"{_WRAPPER}({NUMBER})")
# Other losses, such as `best_loss`, are rightly infinite at times.
_NAMED_LOSS = re.compile(
    rf"""(?<![\w/])(?<!best )(?:train(?:ing)?[_/])?loss["']?\s{{0,8}}[:= ]\s{{0,16}}{_WRAPPER}"""
    rf"(?:(?P<bad>{_NOT_FINITE})|(?P<number>{NUMBER}))",
    re.IGNORECASE,
)
# A line may hold other braces before the object, but trying every one would be quadratic.
_MOST_BRACES = 8
_DECODER = json.JSONDecoder()


def as_number(value: Any) -> float | None:
    """NaN for any spelling of a number that is not finite, and None for what is no number."""
    try:
        return float(value)
    except OverflowError:
        return math.nan
    except (TypeError, ValueError):
        if value is None:
            return None
    if NOT_FINITE.search(text := str(value)):
        return math.nan
    return float(found[1]) if (found := _WRAPPED.match(text)) else None


def named_loss(text: str) -> float | None:
    """The number after the word `loss`, wherever it stands in the line."""
    if (at := text.find("oss")) < 0 and (at := text.find("OSS")) < 0:
        return None
    if found := _NAMED_LOSS.search(text, max(0, at - len("training_l"))):
        return math.nan if found["bad"] else float(found["number"])
    return None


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
