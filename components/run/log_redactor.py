"""Hiding secrets in one host's log, in such a way that its steps can still be read."""

import dataclasses
import re

from components.core.logs import LogLine
from components.core.redaction.redactor import HIDDEN, Redactor
from components.measure.observations import Observation
from components.measure.parsers import parser_for
from components.spec.model import Spec

_KEY_BEGINS = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY-----\s*$")
_KEY_LINE = re.compile(r"[A-Za-z0-9+/=]{4,}(?=\s*$)")
_LONGEST_KEY = 200  # Lines.


class LogRedactor:
    def __init__(self, redactor: Redactor, spec: Spec) -> None:
        self._redactor, self._spec = redactor, spec
        self._key_lines = 0  # How many more lines may belong to a private key.

    def hide(self, lines: list[LogLine]) -> list[LogLine]:
        text = "\n".join(line.text for line in lines)
        if not (self._key_lines or "PRIVATE KEY" in text or self._redactor.finds(text)):
            return lines
        return [LogLine(line.time, self._hidden(line.text)) for line in lines]

    def _hidden(self, text: str) -> str:
        if self._key_lines and (found := _KEY_LINE.search(text)) and (len(found[0]) >= 60 or found[0] == text):
            self._key_lines -= 1
            return text.replace(found[0], HIDDEN)
        self._key_lines = _LONGEST_KEY if _KEY_BEGINS.search(text) else 0
        return self._redactor.log_line(text, self._figures)

    def _figures(self, text: str) -> str | None:
        """What the line measures, without its words."""
        if (record := parser_for(self._spec)(LogLine(0.0, text))) is None:
            return None
        if isinstance(record, Observation):  # Only that it can still be read.
            return repr(type(record))
        fields = dataclasses.asdict(record).items()
        numbers = [value for name, value in fields if isinstance(value, int | float) or name in ("metrics", "phase")]
        return repr([type(record), numbers])
