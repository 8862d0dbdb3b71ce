"""What a check finds before the hosts start."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum


class Level(StrEnum):
    OK = "ok"
    WARNING = "warning"  # Worth knowing, or not allowed to look. The run goes on.
    NOT_YET = "not-yet"  # Waited for, up to limits.start.
    NEVER = "never"  # Ends the run now.


@dataclass(frozen=True)
class Finding:
    level: Level
    subject: str
    message: str
    fix: str = ""  # A command, or the key to change.
    facts: Mapping[str, str] = field(default_factory=dict, hash=False)  # For the result's `environment`.
