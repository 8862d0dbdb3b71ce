"""Retries with back-off, for calls to stores and APIs."""

from collections.abc import Callable
from typing import TypeVar

import tenacity

T = TypeVar("T")

TRANSIENT_STATUSES = frozenset({408, 429, 500, 502, 503, 504})
PATIENCE_S = 120.0


def with_retries(call: Callable[[], T], *, transient: Callable[[BaseException], bool], patience_s: float = 0) -> T:
    """Calls until it works, an error is not `transient`, or patience runs out; then raises the last error."""
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(transient),
        wait=tenacity.wait_random_exponential(multiplier=0.25, max=15),
        stop=tenacity.stop_after_delay(patience_s or PATIENCE_S),
        reraise=True,
    )(call)
