"""Keeping secret values out of what is stored or shown."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import quote

from components.core.redaction.detection import SHAPES, credentials_in, looks_random, map_texts

HIDDEN = "[secret]"
# An ordinary log is full of shorter texts, and of numbers and words of up to 7 characters.
_TOO_COMMON = re.compile(r".{,3}|[\d.]{,7}|[A-Za-z_]{,7}")
_ANY_LOGIN = re.compile(r"://(?!git@)[^\s/]{1,8192}@")  # Up to the last @, which a password may hold too.


class Redactor:
    """Hides known values in text, and tokens of known shapes."""

    def __init__(self, secrets: Iterable[str]) -> None:
        lines = {line.strip() for secret in secrets for line in secret.splitlines()}
        forms = {form for line in lines if is_hidden_in_logs(line) for form in _spellings(line)}
        known = "|".join(map(_pattern, sorted(forms, key=len, reverse=True)))
        self._patterns = [re.compile(f"({known})"), *SHAPES] if known else SHAPES

    def finds(self, text: str) -> bool:
        return any(pattern.search(text) for pattern in self._patterns)

    def text(self, text: str) -> str:
        for pattern in self._patterns:
            text = pattern.sub(lambda found: found[0].replace(found[1], HIDDEN), text)
        return text

    def log_line(self, line: str, figures: Callable[[str], object]) -> str:
        """Where a secret is by chance part of what `figures` reads from the line, that place stays as it is."""
        if (hidden := self.text(line)) == line or (wanted := figures(line)) in (None, figures(hidden)):
            return hidden
        for pattern in self._patterns:
            for start, end in reversed([found.span(1) for found in pattern.finditer(line)]):
                tries = (line[:start] + mark + line[end:] for mark in (HIDDEN, f'"{HIDDEN}"'))  # JSON needs quotes.
                line = next((each for each in tries if figures(each) == wanted), line)
        return line


def is_hidden_in_logs(secret: str) -> bool:
    return not _TOO_COMMON.fullmatch(secret)


def _spellings(secret: str) -> set[str]:
    """As it is and as Python or `set -x` quote it, each also inside a JSON record; and inside a URL."""
    quoted = {secret, repr(secret)[1:-1], repr(f'{secret}"')[1:-2], secret.replace("'", r"'\''")}
    return {*quoted, *(json.dumps(each)[1:-1] for each in quoted), quote(secret, safe="", errors="replace")}


def _pattern(form: str) -> str:
    # A secret of digits is bound to turn up inside some longer number.
    return rf"(?<!\d)(?<!\d\.){form}(?!\.?\d)" if form.isascii() and form.isdigit() else re.escape(form)


def without_logins(text: str) -> str:
    return _ANY_LOGIN.sub(f"://{HIDDEN}@", text)


def redact_for_display(value: Any, key: str = "") -> Any:
    """A spec that may be from any release, or its value under `key`, as people see it."""
    value = replace_credentials(value, credentials_in(value, key), key=key)
    return map_texts(value, lambda _, __, text: without_logins(text) if "@" in text else text, key)


def replace_credentials(
    data: Any, found: Mapping[str, Sequence[str]], mark: Callable[[str, str], str] = lambda *_: HIDDEN, key: str = ""
) -> Any:
    """Each is replaced under its own key. One that is too random to recur by chance is replaced everywhere."""
    random = [value for values in found.values() for value in values if looks_random(value)]

    def replace(at: str, _: str, text: str) -> str:
        present = sorted((value for value in (*found.get(at, ()), *random) if value in text), key=len, reverse=True)
        # Unchanged text keeps its type, which may say that it had no quotes.
        return re.sub("|".join(map(re.escape, present)), lambda each: mark(at, each[0]), text) if present else text

    return map_texts(data, replace, key) if found else data
