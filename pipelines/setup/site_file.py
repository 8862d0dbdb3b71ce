"""Changing meshmark.yaml, and keeping whatever else it holds."""

import itertools
import json
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from components.core.errors import BadInputError
from components.core.redaction.detection import credentials_in
from components.core.redaction.redactor import Redactor, redact_for_display
from components.spec.credentials import refuse, withheld_keys
from components.spec.document import NO_SPEC, parse_document
from components.spec.layers import combine, parse_override
from components.spec.load import SITE_FILE, load_spec, read_site
from components.spec.writing import write_document

BACKUP = f"{SITE_FILE}.bak"
_EDITOR_LINE = re.compile(r"^# *yaml-language-server:.*\n", re.MULTILINE)
_HEADER = "# This site's settings, which lie under every spec. `meshmark site KEY=VALUE` changes them.\n"


def site_with(words: Sequence[str]) -> str:
    """The site file's text after these KEY=VALUE changes. It is the same text if they change nothing."""
    text = read_site()
    before = parse_document(text, SITE_FILE) or {}
    if not isinstance(before, dict):
        raise BadInputError(f"{SITE_FILE} must be a mapping of keys to values. Mend it, or move it away.")
    after = combine([before, *map(parse_override, words)])
    if after == before:
        return text
    kept = "".join(_EDITOR_LINE.findall(text))
    text = kept + _HEADER + write_document(after)
    spec = load_spec(NO_SPEC, site=text, called=f"{SITE_FILE}, with these changes,")
    old, new = credentials_in(before), credentials_in(after)
    refuse((key for key in withheld_keys(spec) if new.get(key) != old.get(key)), SITE_FILE)
    return text


def shown_site(text: str) -> str:
    """Without the credentials that were typed into it."""
    data = parse_document(text, SITE_FILE)
    return _HEADER + write_document(shown) if (shown := redact_for_display(data)) != data else Redactor([]).text(text)


def has_comments(text: str) -> bool:
    """Whether it has any that `site_with` would drop. A # inside a key or a value is none."""
    rest = _EDITOR_LINE.sub("", text).replace(_HEADER, "", 1)
    return rest.count("#") != json.dumps(parse_document(text, SITE_FILE)).count("#")


def write_site(text: str) -> Path | None:
    """A file with comments of the user's is first copied to a name that is free, which is returned."""
    path, backup = Path(SITE_FILE).resolve(), None
    staged = path.with_name(f".{path.name}.new")
    try:
        if has_comments(read_site()):
            names = (Path(f"{BACKUP}{number if number > 1 else ''}") for number in itertools.count(1))
            shutil.copy(path, backup := next(name for name in names if not os.path.lexists(name)))
        staged.write_text(text, encoding="utf-8")
        if path.exists():
            shutil.copymode(path, staged)
        staged.replace(path)
    except OSError as error:
        raise BadInputError(
            f"Cannot write {path}: {error.strerror}. Run this in a folder that you can write."
        ) from None
    return backup


def as_words(settings: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from as_words(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}={value if isinstance(value, str) else json.dumps(value)}"
