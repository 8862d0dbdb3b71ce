"""A line of a host's log."""

from typing import NamedTuple

from components.core.errors import UnavailableError

# Longer log lines are cut.
MAX_LINE_BYTES = 1 << 16
# Starts the line in which a host says what it runs on, before a user's program starts.
ENVIRONMENT_PREFIX = "meshmark-environment\t"


class LogUnreadableError(UnavailableError):
    """One host's log cannot be read just now. That is not the host's silence, and not worth waiting for."""


class LogLine(NamedTuple):
    time: float  # Unix time at which the host wrote it.
    text: str  # Without its line end.
