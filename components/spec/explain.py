"""Validation errors in the spec's own terms: the key, the value, what is allowed, and a near match."""

import json
import re
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from components.core.errors import BadInputError
from components.core.redaction.redactor import redact_for_display
from components.core.text import near_match
from components.spec import schema
from components.spec.base import SecretValueError, Section
from components.spec.model import Spec

_MOST_PROBLEMS = 12
_MOST_EXAMINED = 100  # Each takes a search of the whole schema, and a wrong file can have many thousands.
# What stands under these keys by mistake is likely to be the secret itself.
_NEAR_SECRETS = re.compile(r"(^|\.)(secrets|alerts|token|git_token)($|\.)")
_PLAIN_WORDS = {
    "int_parsing": "a whole number",
    "int_type": "a whole number",
    "float_parsing": "a number",
    "float_type": "a number",
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "string_type": "text",
    "tuple_type": "a list, such as [a, b]",
    "dict_type": "a mapping, such as {NAME: value}",
}


class InvalidDocumentError(BadInputError):
    def __init__(self, title: str, problems: list[str]) -> None:
        super().__init__(f"{title}:" + "".join(f"\n  - {line}" for line in problems))
        self.problems = problems


def problems_in(error: ValidationError, root: type[Section] = Spec) -> list[str]:
    """A sentence for each key."""
    by_key: dict[str, str] = {}
    for problem in error.errors(include_url=False)[:_MOST_EXAMINED]:
        key, parent, annotation = _locate(problem["loc"], root)
        # A value that fits no member of a union fails once for each; keep the most specific complaint.
        if key not in by_key or not problem["type"].endswith("_type"):
            is_foreign = root is not Spec and problem["type"] == "extra_forbidden"
            by_key[key] = _not_a_key(key, parent) if is_foreign else _sentence(problem, key, parent, annotation)
    lines = [line for key, line in by_key.items() if not any(other.startswith(f"{key}.") for other in by_key)]
    if error.error_count() > _MOST_EXAMINED:
        lines[_MOST_PROBLEMS:] = ["And many more."]
    elif len(lines) > _MOST_PROBLEMS:
        lines[_MOST_PROBLEMS:] = [f"And {len(lines) - _MOST_PROBLEMS} more."]
    return lines


def _locate(location: tuple[int | str, ...], root: type[Section]) -> tuple[str, Any, Any]:
    """The dotted key, the type that holds it, and its own type. Pydantic's names for union members are left out."""
    parts: list[str] = []
    parent: Any = None
    annotation: Any = root
    chose_kind = False
    for part in map(str, location):
        if not chose_kind and part in (kinds := schema.kinds(annotation)):
            annotation, chose_kind = kinds[part], True
        elif not re.search(r"^\[key\]$|^[\w-]+\[.*\]$", part) and (
            schema.sections(annotation) or schema.child(annotation, part) is not None
        ):
            parts.append(part)
            parent, annotation, chose_kind = annotation, schema.child(annotation, part), False
    return ".".join(parts), parent, annotation


def shown_value(key: str, value: Any) -> str:
    return "(not shown)" if _NEAR_SECRETS.search(key) else _shown(redact_for_display(value, key))


def _sentence(problem: Mapping[str, Any], key: str, parent: Any, annotation: Any) -> str:
    kind, value, context = problem["type"], problem["input"], problem.get("ctx", {})
    shown = shown_value(key, value)
    if kind == "extra_forbidden":
        return _unknown_key(key, str(problem["loc"][-1]), parent)
    if kind == "missing":
        return f"{key} is required."
    if kind == "union_tag_invalid":
        return _not_one_of(f"{key}.kind", context["tag"], list(schema.kinds(annotation)))
    if kind == "literal_error":
        return _not_one_of(key, value, re.findall(r"'([^']*)'", context["expected"]) or [context["expected"]])
    if kind == "value_error":
        message = str(context["error"])
        message += "" if message.endswith((".", "?")) else "."
        if isinstance(context["error"], SecretValueError):
            return f"{key}: {message}"
        whole_section = isinstance(value, dict) and schema.sections(annotation)
        return message if whole_section else f"{key} is {shown}: {message}"
    if kind.startswith(("model_", "union_tag_not_found")) and (found := schema.sections(annotation)):
        keys = ", ".join(dict.fromkeys(name for section in found for name in section.model_fields))
        return f"{key} is {shown}, but it is a section, with the keys {keys}."
    wanted = f"expected {_PLAIN_WORDS[kind]}" if kind in _PLAIN_WORDS else problem["msg"].replace("Input ", "it ", 1)
    return f"{key} is {shown}: {wanted}.{_number_advice(key, str(value)) if kind.endswith('_parsing') else ''}"


def _number_advice(key: str, text: str) -> str:
    if key.startswith("gate.") and key != "gate.min_runs" and re.fullmatch(r"\d{1,3}(\.\d{1,6})? ?%", text):
        return f" Write {float(text[:-1]) / 100:g}."
    if re.fullmatch(r"0,\d\d+", text):
        return f" Write {text.replace(',', '.')}."
    if re.fullmatch(r"\d{1,3}(,000)+", text):
        return f" Write {text.replace(',', '')}."
    if re.fullmatch(r"[\w.+-]+(, ?[\w.+-]+)+", text):
        return " To run each of several values, use `meshmark sweep`, or in a suite's matrix a list such as [1, 2]."
    return ""


def _unknown_key(key: str, written: str, parent: Any) -> str:
    if "\xa0" in written:
        return f"{key.strip()} has a no-break space in or before it, as text copied from a page often does. Retype it."
    if "." in written:
        outer, _, inner = written.partition(".")
        return f"{key} has a dot, which only an override may have. In a file, indent `{inner}:` under `{outer}:`."
    prefix, dot, name = key.rpartition(".")
    allowed = [each for section in schema.sections(parent) for each in section.model_fields]
    if owners := [kind for kind, each in schema.kinds(schema.child(Spec, prefix)).items() if name in each.model_fields]:
        hint = f" It belongs to {prefix}.kind {' or '.join(owners)}."
    elif elsewhere := [each for each in schema.all_keys(Spec) if each.rpartition(".")[2] == name]:
        hint = f" Did you mean {elsewhere[0]}?"
    else:
        hint = near_match(name, allowed).replace("mean ", f"mean {prefix}{dot}", 1)
    return f"{key} is not a key{f' of this {prefix}' if owners else ''}.{hint} Allowed here: {', '.join(allowed)}."


def _not_a_key(key: str, parent: Any) -> str:
    """In a document that is not a spec."""
    allowed = [each for section in schema.sections(parent) for each in section.model_fields]
    is_of_spec = key.partition(".")[0] in Spec.model_fields
    hint = near_match(key, allowed) or " A spec's keys go under defaults, set or matrix." * is_of_spec
    return f"{key} is not a key.{hint} Allowed here: {', '.join(allowed)}."


def _not_one_of(key: str, value: object, allowed: list[str]) -> str:
    return f"{key} is {_shown(value)}.{near_match(str(value), allowed)} Allowed: {', '.join(allowed)}."


def _shown(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 80 else f"{text[:77]}..."
