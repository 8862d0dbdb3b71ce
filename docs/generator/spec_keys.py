"""The page of spec keys, from the sections' fields and their docstrings."""

import json
from collections.abc import Iterator
from copy import copy
from typing import Any, Literal, get_args, get_origin

from pydantic import TypeAdapter
from pydantic.fields import FieldInfo

from components.campaigns.suites.file import SuiteFile
from components.spec import schema
from components.spec.base import Section
from components.spec.editor_schema import descriptions
from components.spec.model import Spec
from docs.generator import markdown

Fields = dict[str, FieldInfo]


def page() -> str:
    groups = {name: field for name, field in _fields(Spec).items() if _sections(field)}
    plain = {name: field for name, field in _fields(Spec).items() if name not in groups}
    blocks = ["[Writing a spec](spec.md) covers overrides, the site file and how values are read.", "## Top level"]
    blocks.append(markdown.items(_keys(plain, "")))
    for name, field in groups.items():
        blocks += [f"## {name}", markdown.with_links(_description(name, field)), *_group(name, field)]
    blocks += [
        "## A suite file",
        "These are the keys of a [suite](suites.md).",
        markdown.items(_keys(_fields(SuiteFile), "")),
    ]
    return markdown.page("Spec keys", "the fields of the spec's sections", blocks)


def _group(name: str, field: FieldInfo) -> Iterator[str]:
    if not (kinds := schema.kinds(field.annotation)):
        (section,) = _sections(field)
        yield markdown.items(_keys(_fields(section), _prefix(name, field)))
        return
    yield f"The default is `{name}.kind: {field.get_default(call_default_factory=True).kind}`."
    yield markdown.items(
        markdown.item(f"`{name}.kind: {kind}`", _description(name, _fields(section)["kind"]))
        for kind, section in kinds.items()
    )
    for owners, fields in _by_owners(kinds).items():
        yield f"### {name}: {', '.join(owners)}"
        yield markdown.items(_keys(fields, f"{name}."))


def _by_owners(kinds: dict[str, type[Section]]) -> dict[tuple[str, ...], Fields]:
    """Each key once, under all the kinds in which it has the same meaning and default."""
    groups: dict[tuple[str, ...], Fields] = {}
    for section in kinds.values():
        for name, field in _fields(section).items():
            if name != "kind":
                owners = tuple(
                    kind
                    for kind, other in kinds.items()
                    if name in _fields(other) and _key(name, _fields(other)[name]) == _key(name, field)
                )
                groups.setdefault(owners, {})[name] = field
    return groups


def _keys(fields: Fields, prefix: str) -> Iterator[str]:
    for name, field in fields.items():
        yield _key(prefix + name, field)
        for section in _sections(field):
            yield from _keys(_fields(section), _prefix(prefix + name, field))


def _key(key: str, field: FieldInfo) -> str:
    choices = [
        value
        for each in schema.alternatives(field.annotation)
        if get_origin(each) is Literal
        for value in get_args(each)
    ]
    facts = [f"one of {markdown.code(choices)}"] if choices else []
    if field.is_required():
        facts.append("required")
    elif not _sections(field) and (default := _default(field)) not in (None, [], {}):
        facts.append(f"default `{default if isinstance(default, str) else json.dumps(default)}`")
    return markdown.item(f"`{key}`" + (f" ({'; '.join(facts)})" if facts else ""), _description(key, field))


def _default(field: FieldInfo) -> Any:
    """As a spec would write it, such as `2h` for a duration."""
    adapter: TypeAdapter[Any] = TypeAdapter(field.rebuild_annotation())
    return adapter.dump_python(field.get_default(call_default_factory=True), mode="json")


def _fields(section: type[Section]) -> Fields:
    fields = {name: copy(field) for name, field in section.model_fields.items()}
    for name, text in descriptions(section).items():
        fields[name].description = text
    return fields


def _description(key: str, field: FieldInfo) -> str:
    if not field.description:
        raise ValueError(f"The spec key {key} has no description. Put a docstring under its field.")
    return field.description


def _sections(field: FieldInfo) -> list[type[Section]]:
    """The sections under a key, or under each entry of its list or mapping."""
    entry = schema.child(field.annotation, "0")
    return schema.sections(field.annotation) or schema.sections(entry)


def _prefix(key: str, field: FieldInfo) -> str:
    if schema.sections(field.annotation):
        return f"{key}."
    return f"{key}.NAME." if schema.is_mapping(field.annotation) else f"{key}.N."
