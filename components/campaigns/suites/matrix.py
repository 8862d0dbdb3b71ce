"""The combinations of a matrix."""

import itertools
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import reduce
from typing import Any

from pydantic import TypeAdapter, ValidationError

from components.spec import schema
from components.spec.document import Unquoted, is_null
from components.spec.explain import InvalidDocumentError
from components.spec.layers import by_dotted_key
from components.spec.model import Spec

Matrix = dict[str, list[Any]]  # By dotted key.
Combination = dict[str, Any]


def read_matrix(written: Mapping[str, Any], called: str) -> Matrix:
    """Keys may be dotted or nested, and one value may stand for a list."""
    matrix: Matrix = {}
    problems = []
    for key, given in by_dotted_key(written):
        values = [_in_one_spelling(key, value) for value in (given if isinstance(given, list) else [given])]
        if not values or any(is_null(value) and not value for value in values):
            problems.append(f"{called}.{key} lacks a value. Give a list, such as [1, 2], with null for the default.")
        elif key in matrix or len({as_text(value) for value in values}) < len(values):
            problems.append(f"{called}.{key} is given twice, or has a value twice. List each value once.")
        elif key in ("name", "results"):
            problems.append(f"{called}.{key} cannot vary: the combinations share it.")
        matrix[key] = values
    if problems:
        raise InvalidDocumentError(f"{called} is not valid", problems)
    return matrix


def combinations(matrix: Matrix) -> Iterator[Combination]:
    """Keys are sorted, so that the order in which they were written changes no name."""
    keys = sorted(matrix)
    return (dict(zip(keys, row, strict=True)) for row in itertools.product(*(matrix[key] for key in keys)))


def matched_values(combination: Combination, exclusion: Matrix) -> set[tuple[str, str]]:
    """Each key of the exclusion with the value that it matched, or nothing unless all of them do."""
    own = combination | dict(by_dotted_key(combination))  # A value may be a whole section.
    found = {(key, as_text(own[key])) for key in exclusion if key in own} & values_of(exclusion)
    return found if len(found) == len(exclusion) else set()


def values_of(matrix: Matrix) -> set[tuple[str, str]]:
    return {(key, as_text(value)) for key, values in matrix.items() for value in values}


def as_text(value: Any) -> str:
    return value.strip() if isinstance(value, str) else json.dumps(value, sort_keys=True, ensure_ascii=False)


def _in_one_spelling(key: str, value: Any) -> Any:
    """A formatter that turns `True` into `true`, or `~` into `null`, must not start a new history."""
    if value and is_null(value):
        return Unquoted("null")
    if isinstance(value, str) and bool in schema.alternatives(reduce(schema.child, key.split("."), Spec)):
        with suppress(ValidationError):
            return Unquoted(json.dumps(TypeAdapter(bool).validate_python(value)))
    return value
