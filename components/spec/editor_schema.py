"""The JSON Schema of a spec as it may be written, which is looser than the spec as it is held."""

import ast
import inspect
from functools import cache
from itertools import pairwise
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from components.spec.base import OneOrMany, Section
from components.spec.model import Spec

_NUMBER = r"^\s*[-+]?(\d[\d_]*\.?\d*|\.\d+)([eE][-+]?\d+)?\s*$"
_BOOLEAN_WORDS = ("true", "false", "yes", "no", "on", "off", "t", "f", "y", "n", "0", "1")


@cache
def descriptions(section: type[Section]) -> dict[str, str]:
    """The strings under its fields. Pydantic's own reading would add a sixth to the start of every process."""
    found = {}
    for owner in reversed([each for each in section.__mro__ if issubclass(each, Section)]):
        (definition,) = ast.parse(inspect.getsource(owner)).body
        for statements in pairwise(getattr(definition, "body", ())):
            match statements:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                    found[name] = inspect.cleandoc(text)
    return found


def editor_schema() -> dict[str, Any]:
    return Spec.model_json_schema(schema_generator=_AsWritten)


def _in_any_case(words: Any) -> JsonSchemaValue:
    """JSON Schema's patterns have no flag for it."""
    spelt = ("".join(f"[{c.lower()}{c.upper()}]" if c.isalpha() else c for c in word) for word in words)
    return {"type": "string", "pattern": f"^({'|'.join(spelt)})$"}


class _AsWritten(GenerateJsonSchema):
    """A value takes its type from its key, so `4` is good text and `"4"` a good number."""

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        found = super().model_schema(schema)
        for name, text in descriptions(schema["cls"]).items():
            found["properties"][name]["description"] = text
        return found

    def str_schema(self, schema: Any) -> JsonSchemaValue:
        return super().str_schema(schema) | {"type": ["string", "number", "boolean", "null"]}

    def int_schema(self, schema: Any) -> JsonSchemaValue:
        return super().int_schema(schema) | {"type": ["integer", "string"], "pattern": _NUMBER}

    def float_schema(self, schema: Any) -> JsonSchemaValue:
        return super().float_schema(schema) | {"type": ["number", "string"], "pattern": _NUMBER}

    def bool_schema(self, schema: Any) -> JsonSchemaValue:
        return {"anyOf": [super().bool_schema(schema), {"enum": [0, 1]}, _in_any_case(_BOOLEAN_WORDS)]}

    def literal_schema(self, schema: Any) -> JsonSchemaValue:
        return {"anyOf": [super().literal_schema(schema), _in_any_case(map(str, schema["expected"]))]}

    def function_before_schema(self, schema: Any) -> JsonSchemaValue:
        inner = super().function_before_schema(schema)
        return {"anyOf": [inner, inner["items"]]} if schema["function"]["function"] is OneOrMany.func else inner

    def tagged_union_schema(self, schema: Any) -> JsonSchemaValue:
        """The `kind` may be in another layer, and without it a section can fit several kinds."""
        return {"anyOf": super().tagged_union_schema(schema)["oneOf"]}

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        """A key that is left empty has its default."""
        found = super().default_schema(schema)
        default = {"default": found.pop("default")} if "default" in found else {}
        choices = found["anyOf"] if set(found) == {"anyOf"} else [found]
        return {"anyOf": [*(each for each in choices if each != {"type": "null"}), {"type": "null"}], **default}
