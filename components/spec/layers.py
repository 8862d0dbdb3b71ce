"""Laying the spec over the site file, and KEY=VALUE over both."""

import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from functools import reduce
from typing import Any

from components.core.errors import BadInputError
from components.spec import schema
from components.spec.document import MAX_DEPTH, Unquoted, is_null, parse_document
from components.spec.kubernetes import KubernetesSection
from components.spec.model import Spec

_WITH_EXPONENT = re.compile(r"\d{1,18}(\.\d{1,18})?[eE]\+?\d{1,2}")


def parse_override(word: str) -> dict[str, Any]:
    """KEY=VALUE as a layer. VALUE is text, unless the key takes a list or mapping and VALUE starts like one.

    `null` for an entry of a flat mapping gives None, which removes it. In a file, `null` is text there like any other.
    """
    key, equals, text = word.partition("=")
    if not (equals and _is_key(key)):
        word = re.sub(r"(?s)(?<=[: ]).+", "…", word) if re.match(r"(env|secrets|engine)\.", word) else word
        raise BadInputError(f"{word!r} is not an override. Write KEY=VALUE, such as hardware.hosts=4.")
    return layer_of(key, Unquoted(text))


def layer_of(key: str, value: Any) -> dict[str, Any]:
    """A dotted key and its value in a document, as a layer. An unquoted value reads as it does in KEY=VALUE."""
    if not _is_key(key):
        raise BadInputError(f"{key!r} is not a key. Write one such as hardware.hosts.")
    parts = key.strip().split(".")
    path: list[str] = []
    annotation: Any = Spec
    whole = False
    while parts:
        # The keys of a flat mapping, such as labels, may hold dots themselves.
        entry = schema.child(annotation, "")
        whole = schema.is_mapping(annotation) and entry is not Any and not (schema.sections(entry) and parts[1:])
        path.append(".".join(parts) if whole else parts[0])
        parts = [] if whole else parts[1:]
        annotation = Any if annotation is Any else schema.child(annotation, path[-1])
    if isinstance(value, Unquoted):
        value = None if whole and value == "null" else _override_value(key, value, schema.alternatives(annotation))
    for part in reversed(path[1:]):
        value = {part: value}
    return {path[0]: value}


def _is_key(key: str) -> bool:
    return all(parts := key.strip().split(".")) and len(parts) <= MAX_DEPTH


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
    for place, layer in enumerate(_without_other_accounts(layers)):
        for name in layer.keys() & Spec.model_fields.keys():
            if not any(_chooses_kind(later, name) for later in layers[place + 1 :]):
                _drop_other_kinds(combined, layer, name)
        combined = merge(combined, layer)
    for name, field in Spec.model_fields.items():
        if (kinds := schema.kinds(field.annotation)) and isinstance(section := combined.get(name), dict):
            section["kind"] = str(section.get("kind", next(iter(kinds)))).strip().lower()
    return combined


def _chooses_kind(layer: dict[str, Any], name: str) -> bool:
    kinds, section = schema.kinds(Spec.model_fields[name].annotation), layer.get(name)
    return isinstance(section, dict) and str(section.get("kind")).strip().lower() in kinds


def _drop_other_kinds(lower: dict[str, Any], upper: dict[str, Any], name: str) -> None:
    """The last choice of a kind sheds what lower layers set for other kinds: a site's cluster, for a local run."""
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


def _without_other_accounts(layers: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """`target.service_account` is Kubernetes' for pods and Google's for VMs, so it holds only for its layer's sort."""
    kinds = schema.kinds(Spec.model_fields["target"].annotation)
    has_pods = {
        place: issubclass(kinds[str(layer["target"]["kind"]).strip().lower()], KubernetesSection)
        for place, layer in enumerate(layers)
        if _chooses_kind(layer, "target")
    }
    kept = list(layers)
    for place in (place for place, its in has_pods.items() if its != has_pods[max(has_pods)]):
        target = {key: value for key, value in layers[place]["target"].items() if key != "service_account"}
        kept[place] = layers[place] | {"target": target}
    return kept


def by_dotted_key(changes: Mapping[str, Any], annotation: Any = Spec, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested sections as dotted keys. Free-form data stays whole, since its own keys may hold dots."""
    for key, value in changes.items():
        below = reduce(schema.child, key.strip().split("."), annotation)
        if value and isinstance(value, dict) and (schema.sections(below) or schema.child(below, "") not in (Any, None)):
            yield from by_dotted_key(value, below, f"{prefix}{key.strip()}.")
        else:
            yield prefix + key.strip(), value
