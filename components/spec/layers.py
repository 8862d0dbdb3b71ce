"""Laying the spec over the site file, and KEY=VALUE over both."""

import re
from decimal import Decimal
from typing import Any

from components.errors import BadInputError
from components.spec import schema
from components.spec.document import MAX_DEPTH, Unquoted, is_null, parse_document
from components.spec.model import Spec

_WITH_EXPONENT = re.compile(r"\d{1,18}(\.\d{1,18})?[eE]\+?\d{1,2}")


def parse_override(word: str) -> dict[str, Any]:
    """KEY=VALUE as a layer. VALUE is text, unless the key takes a list or mapping and VALUE starts like one.

    `null` for an entry of a flat mapping gives None, which removes it. In a file, `null` is text there like any other.
    """
    key, equals, text = word.partition("=")
    parts = key.strip().split(".")
    if not equals or not all(parts) or len(parts) > MAX_DEPTH:
        raise BadInputError(f"{word!r} is not an override. Write KEY=VALUE, such as hardware.hosts=4.")
    path: list[str] = []
    annotation: Any = Spec
    whole = False
    while parts:
        # The keys of a flat mapping, such as labels, may hold dots themselves.
        whole = schema.is_mapping(annotation) and schema.child(annotation, "") is not Any
        path.append(".".join(parts) if whole else parts[0])
        parts = [] if whole else parts[1:]
        annotation = Any if annotation is Any else schema.child(annotation, path[-1])
    value = None if whole and text == "null" else _override_value(key, text, schema.alternatives(annotation))
    for part in reversed(path[1:]):
        value = {part: value}
    return {path[0]: value}


def _override_value(key: str, text: str, accepted: list[Any]) -> Any:
    only_text = all(each in (str, type(None)) for each in accepted)
    if only_text or not text.lstrip().startswith(("[", "{")):
        return Unquoted(text)
    # `[ -f x ] && y` is shell text, but `[a, b` is a mistake.
    if (
        str in accepted
        and (text.lstrip().startswith("{") or not text.rstrip().endswith("]"))
        and text.strip()[1:2] == " "
    ):
        return Unquoted(text)
    return parse_document(text, f"The value of {key}")


def merge(lower: Any, upper: Any, annotation: Any = Spec) -> Any:
    """Mappings merge key by key, and anything else replaces. A null returns a key to its default."""
    if isinstance(upper, list):
        return [merge(None, item, schema.child(annotation, "0")) for item in upper]
    if not isinstance(upper, dict):
        return _written_out(upper, annotation)
    if isinstance(lower, list) and all(key.isdecimal() and float(key) < len(lower) for key in upper):
        changes = {int(key): value for key, value in upper.items()}
        item_type = schema.child(annotation, "0")
        return [merge(item, changes[i], item_type) if i in changes else item for i, item in enumerate(lower)]
    merged = dict(lower) if isinstance(lower, dict) else {}
    for key, value in upper.items():
        below = schema.child(annotation, key)
        # A misspelt key can be removed too. With nothing to remove, it stays to be reported.
        if value is None or (is_null(value) and (below is not None or key in merged) and schema.sections(annotation)):
            merged.pop(key, None)
        else:
            merged[key] = merge(merged.get(key), value, below)
    return merged


def _written_out(value: Any, annotation: Any) -> Any:
    """`1e3` as `1000` where a whole number is wanted, since pydantic reads an exponent only into a float."""
    if not (isinstance(value, str) and _WITH_EXPONENT.fullmatch(value)):
        return value
    accepted = schema.alternatives(schema.child(annotation, "0") or annotation)  # One item may stand for a list.
    number = Decimal(value)
    return Unquoted(int(number)) if int in accepted and str not in accepted and number == int(number) else value


def combine(layers: list[dict[str, Any]]) -> dict[str, Any]:
    """All layers as one, lowest first, with a `kind` in each section that needs one."""
    combined: dict[str, Any] = {}
    for layer in layers:
        for name in Spec.model_fields:
            _drop_other_kinds(combined, layer, name)
        combined = merge(combined, layer)
    for name, field in Spec.model_fields.items():
        if (kinds := schema.kinds(field.annotation)) and isinstance(section := combined.get(name), dict):
            section["kind"] = str(section.get("kind", next(iter(kinds)))).strip().lower()
    return combined


def _drop_other_kinds(lower: dict[str, Any], upper: dict[str, Any], name: str) -> None:
    """A layer that chooses a kind sheds what lower layers set for other kinds: a site's cluster, for a local run."""
    annotation = Spec.model_fields[name].annotation
    below, above = lower.get(name), upper.get(name)
    if not isinstance(below, dict) or not isinstance(above, dict):
        return
    if chosen := schema.kinds(annotation).get(str(above.get("kind")).strip().lower()):
        lower[name] = {
            key: value
            for key, value in below.items()
            if key in chosen.model_fields or schema.child(annotation, key) is None  # A typo stays, to be reported.
        }
