"""Finding credentials that were written into a spec as plain text, by their names and their looks.

A find changes what programs read, such as a result or a compiled YAML, so a value must really look like one.
"""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from components.spec.model import Spec

_SECRET_WORD = r"(?:TOKEN|SECRET|PASSW(?:OR)?D|(?:API|ACCESS|PRIVATE|SECRET)[_-]?KEY)"
_SECRET_NAME = re.compile(rf"{_SECRET_WORD}$", re.I)
_VARIABLE_KEY = re.compile(r"(?:^env|^engine\.env|^image\.args|\.env_vars)\.(\w+)$")
_FLAG = re.compile(r"--[\w-]+")
_VALUE = r"""(?P<value>"[^"\n]{,4096}+"|'[^'\n]{,4096}+'|[^\s'"&;|,()`]++)"""
_ASSIGNMENTS = (
    re.compile(rf"""(?P<name>{_SECRET_WORD})["']?(?:=|: ?){_VALUE}""", re.I),
    re.compile(rf"(?<![\w-])--[\w-]{{,64}}?(?P<name>{_SECRET_WORD}) ++(?!-){_VALUE}", re.I),
)
# A setting such as `disabled` or `<|endoftext|>`, a variable's value, a path or a secret's name.
_SOMETHING_ELSE = re.compile(r"[a-z]{,11}$|[<\[]|\$[{(]|\$[A-Z_]+$|([~.]?|projects)/[\w./-]*$|(env|k8s|gsm):")
_SOMETHING_ELSE_INLINE = re.compile(r"[-${]|\w+://")
_NUMBER = re.compile(r"([\d_]{1,15}|\d*+\.\d++)([eE][-+]?\d{1,2})?")
_SHORTEST_VALUE = 8
_SHORTEST_INLINE = 16

# Each has the secret part as its one group.
_SHAPES = tuple(
    re.compile(pattern, re.ASCII)
    for pattern in (
        r"://([^\s/:@]*+:[^\s/$][^\s/]*|\w{32,})@",  # A login has a password other than $NAME, or is long.
        r"\b(hf_[A-Za-z0-9]{30,}|gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{40,}|glpat-[\w-]{20,})",
        r"\b(xox[abpr]-[\w-]{20,}|AIza[\w-]{35}|ya29\.[\w.-]{30,})",
        r"hooks\.slack\.com/services/(\w+/\w+/\w{20,})",
        r"\bBearer ([\w.~+/-]{20,}=*)",
        r"PRIVATE KEY-----(?:\s|\\n)*+([A-Za-z0-9+/=\s\\]{32,})",
    )
)


class Credential(NamedTuple):
    key: str
    value: str


def credentials_in(data: Any, key: str = "") -> list[Credential]:
    """In a spec as plain data, or in its part under `key`."""
    return [Credential(at, value) for at, name, text in texts_in(data, key) for value in _in_text(name, text)]


def written_credentials(spec: "Spec") -> list[Credential]:
    return unless_waived(credentials_in(spec.model_dump(mode="json", exclude_none=True)), spec)


def unless_waived(found: Sequence[Credential], spec: "Spec") -> list[Credential]:
    """Without those at or under a key in `not_secret`."""
    waived = tuple(f"{key.strip()}." for key in spec.not_secret or ())
    return [each for each in found if not f"{each.key}.".startswith(waived)]


def exposure_warnings(spec: "Spec") -> list[str]:
    return [
        f"{key} seems to hold a credential, which the run's spec.json keeps as written. {better_way(key)}"
        for key in dict(written_credentials(spec))
    ]


def better_way(key: str) -> str:
    otherwise = f"If it is no secret, set not_secret={key}."
    if key.startswith("image."):
        return f"An image keeps its build's arguments too, so build it yourself and give image.ref. {otherwise}"
    references = "env:NAME, k8s:NAMESPACE/NAME/KEY or gsm:NAME"
    if key.startswith(("env.", "engine.env.")):
        return f"Move it to {key.replace('env.', 'secrets.', 1)}=REFERENCE: {references}. {otherwise}"
    return f"Set secrets.NAME=REFERENCE ({references}), and read $NAME on the host. {otherwise}"


def texts_in(data: Any, key: str = "", name: str = "") -> Iterator[tuple[str, str, str]]:
    """Each text, after its dotted key and the name of the variable or flag whose value it is."""
    if isinstance(data, dict):
        for field, item in data.items():
            paired = data.get("name") if field == "value" else None  # Kubernetes lists variables so.
            yield from texts_in(item, f"{key}.{field}".lstrip("."), paired if isinstance(paired, str) else "")
    elif isinstance(data, list):
        for index, item in enumerate(data):
            before = data[index - 1] if index else None
            flag = before if isinstance(before, str) and _FLAG.fullmatch(before) else ""
            yield from texts_in(item, f"{key}.{index}", flag)
    elif isinstance(data, str):
        yield key, variable[1] if (variable := _VARIABLE_KEY.search(key)) else name, data


def _in_text(name: str, text: str) -> list[str]:
    if _SECRET_NAME.search(name) and _is_secret(name, text, inline=name.startswith("--")):
        return [text]
    found = [value for shape in _SHAPES for value in shape.findall(text)]
    for assignment in (each for pattern in _ASSIGNMENTS for each in pattern.finditer(text)):
        if _is_secret(assignment["name"], value := assignment["value"].strip("'\""), inline=True):
            found.append(value)
    return list(dict.fromkeys(found))


def _is_secret(name: str, value: str, *, inline: bool) -> bool:
    """Training programs have many settings about tokens, so inside a command a value must look random."""
    if len(value) < _SHORTEST_VALUE or _SOMETHING_ELSE.match(value) or (inline and _SOMETHING_ELSE_INLINE.match(value)):
        return False
    if "PASSW" in name.upper():
        return True
    if _NUMBER.fullmatch(value):
        return False
    return not inline or (len(value) >= _SHORTEST_INLINE and any(character.isdigit() for character in value))
