"""Keeping secret values out of what is stored or shown, including those that a spec holds as plain text."""

import json
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

if TYPE_CHECKING:
    from components.spec.model import Spec

_HIDDEN = "[secret]"
_SHORTEST = 4  # Anything shorter is all over an ordinary log.
_SECRET_NAME = re.compile(r"(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|(API|ACCESS|PRIVATE|SECRET)_?KEY)$", re.IGNORECASE)
# A credential has some length, and is neither a setting such as `disabled` or `<|endoftext|>`, nor a file's path.
_CREDENTIAL = re.compile(r"(?![a-z]{,11}$|[<\[]|[~.]?/[\w./-]*$).{8,}", re.DOTALL)
_URL_LOGIN = re.compile(r"://([^\s/:@]*:[^\s/@]+)@")


class Concealer:
    def __init__(self, secrets: Iterable[str]) -> None:
        lines = {line.strip() for secret in secrets for line in secret.splitlines()}
        forms = {form for line in lines if len(line) >= _SHORTEST for form in _spellings(line)}
        choices = "|".join(_pattern(form) for form in sorted(forms, key=len, reverse=True))
        self._found = re.compile(choices) if forms else None

    def __bool__(self) -> bool:
        return self._found is not None

    def text(self, text: str) -> str:
        return self._found.sub(_HIDDEN, text) if self._found else text


def _spellings(secret: str) -> set[str]:
    """As it is, inside a JSON record, and inside a URL."""
    return {secret, json.dumps(secret)[1:-1], quote(secret, safe="", errors="replace")}


def _pattern(form: str) -> str:
    # A secret of digits is bound to turn up inside some step's time or loss, and hiding it there would lose the step.
    return rf"(?<![\d.]){form}(?!\.?\d)" if form.isascii() and form.isdigit() else re.escape(form)


def written_secrets(spec: "Spec") -> dict[str, str]:
    """The credentials that seem to be written into the spec's variables, by key."""
    found = {}
    for section, variables in (("env", spec.env), ("engine.env", spec.engine.env)):
        for name, value in variables.items():
            if _SECRET_NAME.search(name) and _CREDENTIAL.fullmatch(value):
                found[f"{section}.{name}"] = value
            elif login := _URL_LOGIN.search(value):
                found[f"{section}.{name}"] = login[1]
    return found


def exposure_warnings(spec: "Spec") -> list[str]:
    return [
        f"{key} looks like a credential. Results, reports and logs hide it, but a run's spec.json, its manifests and "
        f"a compiled pipeline hold it as written. Give it as {key.replace('env.', 'secrets.', 1)}=REFERENCE instead: "
        "env:NAME, k8s:NAMESPACE/NAME/KEY or gsm:NAME."
        for key in written_secrets(spec)
    ]


def shown_spec(spec: "Spec") -> dict[str, Any]:
    """The spec as a result holds it."""
    shown, concealer = spec.model_dump(mode="json", exclude_none=True), Concealer(written_secrets(spec).values())
    for section in (shown, shown["engine"]):
        section["env"] = {name: concealer.text(value) for name, value in section["env"].items()}
    return shown
