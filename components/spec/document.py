"""YAML and JSON text as plain data, with every scalar left as text so that `1.10`, `NO` and `0755` survive."""

import json
import re
from typing import Any

from components.errors import BadInputError

MAX_BYTES = 1 << 20
MAX_DEPTH = 40
MAX_VALUES = 100_000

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
    import yaml

    if len(text) > MAX_BYTES:
        raise BadInputError(f"{source} has {len(text):,} characters, and the limit is {MAX_BYTES:,}.")
    if _is_json(text):
        text = text.replace("\t", " ")  # JSON may be indented with tabs, and YAML may not.
    try:
        roots = [root for root in yaml.compose_all(text, Loader=yaml.BaseLoader) if root.value != ""]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        where = f"{source}, line {mark.line + 1}" if mark else source
        problem = ", ".join(part for part in (error.context, error.problem) if part)
        raise BadInputError(f"{where}: {problem}. Check its indentation (spaces only), quotes and brackets.") from None
    except yaml.YAMLError as error:
        raise BadInputError(f"{source} is not YAML or JSON: {str(error).splitlines()[0]}.") from None
    except RecursionError:
        raise BadInputError(f"{source} nests more than {MAX_DEPTH} levels deep.") from None
    if len(roots) > 1:
        raise BadInputError(f"{source}, line {roots[1].start_mark.line + 1}: a second document starts. Keep only one.")
    return _Converter(source).convert(roots[0], 0) if roots else None


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


class _Converter:
    """Turns YAML nodes into data, counting as it goes so that aliases cannot multiply without bound."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._values = 0
        self._characters = 0

    def convert(self, node: Any, depth: int) -> Any:
        self._values += 1
        if depth > MAX_DEPTH:
            raise self._error(node, f"values nest more than {MAX_DEPTH} levels deep")
        if self._values > MAX_VALUES or self._characters > MAX_BYTES:
            raise self._error(node, f"with aliases expanded, this passes {MAX_VALUES:,} values or {MAX_BYTES:,} bytes")
        if node.id == "sequence":
            return [self.convert(item, depth + 1) for item in node.value]
        if node.id == "mapping":
            return self._mapping(node, depth)
        self._characters += len(node.value)
        if node.style is None:
            return Unquoted(node.value)
        # JSON writes a character beyond U+FFFF as two escapes, which YAML leaves apart.
        return node.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")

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
