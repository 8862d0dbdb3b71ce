"""Keeping secret values out of what is stored or shown, including those that a spec holds as plain text."""

import json
import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from trainer.records import MARK, decode

if TYPE_CHECKING:
    from components.spec.model import Spec

_HIDDEN = "[secret]"
_SHORTEST = 4  # Anything shorter is all over an ordinary log.
# The fields of a record whose text is the format's own: a kind, a phase, or a number that is not finite.
_NOT_FREE_TEXT = ("event", "phase", "loss", "metrics")

# What is only read by people hides whatever may be a secret.
_MAYBE_SECRET = re.compile(r"(env|engine\.env|image\.args)\.\w*(TOKEN|SECRET|PASSW(OR)?D|CREDENTIALS?|KEY)", re.I)
_ANY_LOGIN = re.compile(r"://(?!git@)[^\s/]{1,8192}@")  # Up to the last @, which a password may hold too.

# Results and logs are read by programs too, so there it must look like one. It has some length, and is neither a
# setting such as `disabled` or `<|endoftext|>` nor a file's path. A login has a password other than $NAME, or is long.
_SECRET_NAME = re.compile(r"(TOKEN|SECRET|PASSW(OR)?D|(API|ACCESS|PRIVATE|SECRET)_?KEY)$", re.I)
_CREDENTIAL = re.compile(r"(?![a-z]{,11}$|[<\[]|[~.]?/[\w./-]*$).{8,}", re.DOTALL)
_SECRET_LOGIN = re.compile(r"://([^\s/:@]*:[^\s/$][^\s/]*|\w{32,})@")


class Concealer:
    """Hides known values in text."""

    def __init__(self, secrets: Iterable[str]) -> None:
        lines = {line.strip() for secret in secrets for line in secret.splitlines()}
        forms = {form for line in lines if len(line) >= _SHORTEST for form in _spellings(line)}
        choices = "|".join(_pattern(form) for form in sorted(forms, key=len, reverse=True))
        self._found = re.compile(choices) if forms else None

    def __bool__(self) -> bool:
        return self._found is not None

    def text(self, text: str) -> str:
        return self._found.sub(_HIDDEN, text) if self._found else text

    def log_line(self, line: str) -> str:
        """A record in the line stays readable, even if a secret is one of the format's words."""
        if (hidden := self.text(line)) == line or decode(line) is None:
            return hidden
        start = line.find(MARK)
        fields, end = json.JSONDecoder().raw_decode(line, start)
        for name in fields.keys() - _NOT_FREE_TEXT:
            fields[name] = _map_texts(fields[name], name, lambda _, text: self.text(text))
        return self.text(line[:start]) + json.dumps(fields, separators=(",", ":")) + self.text(line[end:])


def _spellings(secret: str) -> set[str]:
    """As it is, inside a JSON record, and inside a URL."""
    return {secret, json.dumps(secret)[1:-1], quote(secret, safe="", errors="replace")}


def _pattern(form: str) -> str:
    # A secret of digits is bound to turn up inside some step's time or loss, and hiding it there would lose the step.
    return rf"(?<![\d.]){form}(?!\.?\d)" if form.isascii() and form.isdigit() else re.escape(form)


def without_logins(text: str) -> str:
    return _ANY_LOGIN.sub(f"://{_HIDDEN}@", text)


def for_readers(value: Any, key: str = "") -> Any:
    """A stored spec, or its value under `key`, as a report or an alert shows it."""
    return _map_texts(value, key, lambda key, text: _HIDDEN if _MAYBE_SECRET.fullmatch(key) else without_logins(text))


def shown_spec(spec: "Spec") -> dict[str, Any]:
    """The spec as a result holds it. The workload stays as it is, since history is kept by its command's text."""

    def conceal(key: str, text: str) -> str:
        return Concealer(_secrets_in(key, text)).text(text)

    whole = spec.model_dump(mode="json", exclude_none=True)
    return {**_map_texts(whole, "", conceal), "workload": whole["workload"]}


def written_secrets(spec: "Spec") -> list[tuple[str, str]]:
    """The credentials that seem to be written into the spec, each after its key."""
    found: list[tuple[str, str]] = []
    whole = spec.model_dump(mode="json", exclude_none=True)
    _map_texts(whole, "", lambda key, text: found.extend((key, secret) for secret in _secrets_in(key, text)))
    return found


def exposure_warnings(spec: "Spec") -> list[str]:
    return [
        f"{key} seems to hold a credential, which a run's spec.json and a compiled YAML keep as written. {_fix(key)}"
        for key in dict(written_secrets(spec))
    ]


def _fix(key: str) -> str:
    if key.startswith("image."):
        return "An image keeps its build's arguments too, so build it yourself and give image.ref."
    better = key.replace("env.", "secrets.", 1) if key.startswith(("env.", "engine.env.")) else "secrets.NAME"
    return f"Give it as {better}=REFERENCE: env:NAME, k8s:NAMESPACE/NAME/KEY or gsm:NAME."


def _secrets_in(key: str, text: str) -> list[str]:
    is_one = _MAYBE_SECRET.fullmatch(key) and _SECRET_NAME.search(key) and _CREDENTIAL.fullmatch(text)
    return [text] if is_one else _SECRET_LOGIN.findall(text)


def _map_texts(value: Any, key: str, change: Callable[[str, str], Any]) -> Any:
    """JSON data, with `change` applied to each string and its dotted key."""
    if isinstance(value, dict):
        return {name: _map_texts(item, f"{key}.{name}".lstrip("."), change) for name, item in value.items()}
    if isinstance(value, list):
        return [_map_texts(item, f"{key}.{index}", change) for index, item in enumerate(value)]
    return change(key, value) if isinstance(value, str) else value
