"""Removing what old runs no longer need."""

import math
import re
import time
from collections.abc import Iterator
from contextlib import suppress

from components.core.blobs.base import Blobs
from components.core.errors import BadInputError
from components.core.text import Warn
from components.run.prune import Removal, prune
from components.spec.base import parse_duration


def prune_store(blobs: Blobs, older_than: str, warn: Warn, *, dry_run: bool = False) -> Iterator[Removal]:
    if not blobs.children("runs"):
        warn(f"There are no runs in {blobs.uri()}. --results names another store.")
    return prune(blobs, time.time() - _age_s(older_than), warn, dry_run=dry_run)


def _age_s(text: str) -> float:
    """`90` would be seconds, and `3m` minutes, which nobody who meant days or months could undo."""
    with suppress(ValueError):
        if re.fullmatch(r".*[a-z]", text.strip().lower()) and not re.search(r"[\d ]m$", text.strip().lower()):
            return parse_duration(text, longest_s=math.inf)
    raise BadInputError(
        f"--older-than is {text[:40]!r}. Expected a duration above zero with a unit, such as 90d, 12h or 30min."
    )
