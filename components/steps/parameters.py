"""Text that must cross a pipeline engine unchanged.

Engines rewrite parameters: kfp.local replaces `python3` and its workspace path, all expand `{{$...}}`, the in-cluster
backend expands `[[...]]`, and `kfp run submit` parses whatever looks like JSON.
"""

import re
from urllib.parse import quote, unquote

_PREFIX = "encoded:"
_HARMLESS = re.compile(r"(?!true$|false$|null$|NaN$|Infinity$)[A-Za-z/][\w ./:=,@+-]*", re.ASCII)
_REWRITTEN = {"python3": "python%33", "kfp-workspace": "kfp%2Dworkspace"}


def encode(text: str, *, always: bool = False) -> str:
    """The text itself where that is safe, so that a console shows it as it was typed."""
    safe = _HARMLESS.fullmatch(text) and not text.startswith(_PREFIX) and not any(word in text for word in _REWRITTEN)
    if (safe and not always) or not text:
        return text
    quoted = quote(text, safe=" /:=,", errors="surrogateescape")
    for word, disguise in _REWRITTEN.items():
        quoted = quoted.replace(word, disguise)
    return _PREFIX + quoted


def decode(parameter: str) -> str:
    """Plain text passes through, since people type parameters too. Encoded text ends with its line."""
    if not parameter.startswith(_PREFIX):
        return parameter
    line, end, rest = parameter.removeprefix(_PREFIX).partition("\n")
    return unquote(line, errors="surrogateescape") + end + decode(rest)
