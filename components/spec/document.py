"""YAML and JSON text as plain data, with every scalar left as text so that `1.10`, `NO` and `0755` survive."""

import json
import re
from contextlib import suppress
from typing import Any

from components.errors import BadInputError

MAX_BYTES = 1 << 20
MAX_DEPTH = 40
MAX_VALUES = 100_000

_TOO_DEEP = f"values nest more than {MAX_DEPTH} levels deep"
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_JSON_SCALAR = re.compile(r"true|false|-?(0|[1-9]\d{0,17})(\.\d+)?([eE][-+]?\d{1,2})?")


class Unquoted(str):
    """A scalar that was written without quotes, and so may stand for a number, a boolean or nothing."""

    __slots__ = ()


def is_null(value: object) -> bool:
    return value is None or (isinstance(value, Unquoted) and value in _NULLS)


def with_json_types(value: Any) -> Any:
    """For data that has no schema: unquoted numbers, booleans and nulls become what JSON would make of them."""
    if isinstance(value, dict):
        return {str(key): with_json_types(item) for key, item in value.items()}
    if isinstance(value, list):
        return [with_json_types(item) for item in value]
    if isinstance(value, Unquoted):
        return None if is_null(value) else json.loads(value) if _JSON_SCALAR.fullmatch(value) else str(value)
    return value


def parse_document(text: str, source: str) -> Any:
    """The data in one YAML or JSON document, or None if it is empty."""
    if len(text) > MAX_BYTES:
        raise BadInputError(f"{source} has {len(text):,} characters, and the limit is {MAX_BYTES:,}.")
    if not text.strip():
        return None
    # YAML refuses some JSON: tabs, and control characters in strings. But it explains mistakes better.
    with suppress(ValueError, RecursionError):
        data = json.loads(text, parse_int=Unquoted, parse_float=Unquoted, object_pairs_hook=_without_duplicates)
        return _from_json(data, 0)
    return _parse_yaml(text, source)


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return mapping


def _from_json(value: Any, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise ValueError("too deep")
    if isinstance(value, dict):
        return {key: _from_json(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_from_json(item, depth + 1) for item in value]
    return value if isinstance(value, str) else Unquoted(json.dumps(value))


def _parse_yaml(text: str, source: str) -> Any:
    import yaml

    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    try:
        depth = 0
        for event in yaml.parse(text, Loader=loader):  # First, because composing recurses without a limit.
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                line = event.start_mark.line + 1 if event.start_mark else 1
                raise BadInputError(f"{source}, line {line}: {_TOO_DEEP}.")
        roots = [root for root in yaml.compose_all(text, Loader=loader) if root.value != ""]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        where = f"{source}, line {min(mark.line + 1, len(text.splitlines()))}" if mark else source
        problem = ", ".join(part for part in (error.context, error.problem) if part)
        raise BadInputError(f"{where}: {problem}. Check its indentation (spaces only), quotes and brackets.") from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise BadInputError(f"{source} is not YAML or JSON: {str(error).splitlines()[0]}.") from None
    if len(roots) > 1:
        raise BadInputError(f"{source}, line {roots[1].start_mark.line + 1}: a second document starts. Keep only one.")
    return _Converter(source).convert(roots[0], 0) if roots else None


class _Converter:
    """Turns YAML nodes into data, counting as it goes so that aliases cannot multiply without bound."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._values = 0
        self._characters = 0

    def convert(self, node: Any, depth: int) -> Any:
        self._values += 1
        if depth > MAX_DEPTH:
            raise self._error(node, _TOO_DEEP)
        if self._values > MAX_VALUES or self._characters > MAX_BYTES:
            raise self._error(node, f"with aliases expanded, this passes {MAX_VALUES:,} values or {MAX_BYTES:,} bytes")
        if node.id == "sequence":
            return [self.convert(item, depth + 1) for item in node.value]
        if node.id == "mapping":
            return self._mapping(node, depth)
        self._characters += len(node.value)
        return node.value if node.style else Unquoted(node.value)

    def _mapping(self, node: Any, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        lines: dict[str, int] = {}
        for key, value_node in node.value:
            if key.id != "scalar":
                raise self._error(key, "a key must be text. Quote a value that starts with a bracket")
            if key.value in lines:
                raise self._error(key, f"{key.value} was already set on line {lines[key.value]}. Keep one of them")
            lines[key.value] = key.start_mark.line + 1
            value = self.convert(value_node, depth + 1)
            if key.value != "<<":
                own[key.value] = value
                continue
            for base in reversed(value if isinstance(value, list) else [value]):
                if not isinstance(base, dict):
                    raise self._error(key, "<< takes a mapping or a list of mappings")
                merged |= base
        return merged | own

    def _error(self, node: Any, problem: str) -> BadInputError:
        return BadInputError(f"{self._source}, line {node.start_mark.line + 1}: {problem}.")
