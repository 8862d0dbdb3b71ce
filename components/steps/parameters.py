"""Text that must cross a pipeline engine unchanged.

Engines rewrite parameters: kfp.local replaces `python3` and its workspace path, all expand `{{$...}}`, the in-cluster
backend expands `[[...]]`, and `kfp run submit` parses whatever looks like JSON.
"""

import hashlib
import re
import shlex
from urllib.parse import quote, unquote

_PREFIX = "encoded:"
_HARMLESS = re.compile(r"(?!true$|false$|null$|NaN$|Infinity$)[A-Za-z/][\w ./:=,@+-]*", re.ASCII)
_REWRITTEN = {"python3": "python%33", "kfp-workspace": "kfp%2Dworkspace"}


def encode(text: str) -> str:
    """The text itself where that is safe, so that a console shows it as it was typed."""
    safe = _HARMLESS.fullmatch(text) and not text.startswith(_PREFIX) and not any(word in text for word in _REWRITTEN)
    if safe or not text:
        return text
    quoted = quote(text, safe=" /:=,", errors="surrogateescape")
    for word, disguise in _REWRITTEN.items():
        quoted = quoted.replace(word, disguise)
    return _PREFIX + quoted


def decode(parameter: str) -> str:
    """Plain text passes through, since people type parameters too."""
    if not parameter.startswith(_PREFIX):
        return parameter
    return unquote(parameter.removeprefix(_PREFIX), errors="surrogateescape")


def compiled_overrides(spec: str, words: str) -> str:
    """The steps' input `compiled`. `spec` is the default of that parameter."""
    return f"for {_digest(spec)} {encode(words)}"


def override_words(spec: str, compiled: str, own: str) -> list[str]:
    """A run's overrides add to those that were compiled in, unless they are for another spec."""
    digest, _, words = compiled.removeprefix("for ").partition(" ")
    kept = words if digest == _digest(spec) or not own else ""
    return [*shlex.split(decode(kept)), *shlex.split(decode(own))]


def _digest(spec: str) -> str:
    return hashlib.sha256(spec.encode(errors="replace")).hexdigest()[:12]
