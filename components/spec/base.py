"""The building blocks of the spec's sections."""

import math
import re
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, WithJsonSchema

from components.spec.document import with_json_types

if TYPE_CHECKING:
    from components.spec.model import Spec

_UNIT_SECONDS = {
    **dict.fromkeys(("d", "day", "days"), 86400.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    "ms": 0.001,
}
_DURATION_PART = re.compile(rf"(?<![\d.])(\d*\.?\d+)\s*({'|'.join(_UNIT_SECONDS)})(?![a-z])\s*")
_LONGEST_S = 366 * 86400


class Section(BaseModel):
    """A frozen group of keys. Values arrive as text and take their field's type, so YAML never guesses one."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def check_against(self, spec: "Spec") -> None:
        """Raises ValueError, naming the keys, if this section does not fit the rest of the spec."""


def parse_duration(value: object, longest_s: float = _LONGEST_S) -> float:
    """Seconds from a number, or from text such as `90s`, `5m` or `1h30m`."""
    text = str(value).strip().lower()
    try:
        seconds = float(text)
    except ValueError:
        whole = len(text) < 64 and not _DURATION_PART.sub("", text)
        parts = _DURATION_PART.findall(text) if whole else []
        seconds = sum(float(number) * _UNIT_SECONDS[unit] for number, unit in parts)
    if not (math.isfinite(seconds) and 0.001 <= seconds <= longest_s):
        raise ValueError("expected a duration above zero and up to a year, such as 90s, 5m, 1h30m or 2d")
    return round(seconds, 3)


def format_duration(seconds: float) -> str:
    """The shortest text that `parse_duration` reads back, to the millisecond."""
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    hours, minutes = divmod(minutes, 60)
    parts = [(hours, "h"), (minutes, "m"), (milliseconds / 1000, "s")]
    return "".join(f"{number:g}{unit}" for number, unit in parts if number) or "0s"


def matching(pattern: str, expected: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"expected {expected}")
        return text

    return AfterValidator(check)


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("a variable's name has letters, digits and _, and does not start with a digit")
    return name


def _process_text(text: str) -> str:
    if "\0" in text:
        raise SecretValueError("a process cannot be given text that holds a NUL character")
    return text


def _secret_reference(text: str) -> str:
    if not re.fullmatch(r"env:\w+|k8s:[\w.-]+/[\w.-]+/[\w.-]+|gsm:[\w./-]+", text):
        raise SecretValueError("expected a reference, not the secret: env:NAME, k8s:NAMESPACE/NAME/KEY or gsm:NAME")
    return text


class SecretValueError(ValueError):
    """The refused value may be a secret, so the message must not repeat it."""


# Use as Annotated[Literal[...], AnyCase] and Annotated[tuple[str, ...], OneOrMany].
AnyCase = BeforeValidator(_lower)
OneOrMany = BeforeValidator(_listed)

Count = Annotated[int, Field(ge=1)]
Duration = Annotated[
    float,
    BeforeValidator(parse_duration),
    PlainSerializer(format_duration),
    WithJsonSchema({"type": ["string", "number"], "examples": ["90s", "5m", "1h30m"]}),
]
# Data that is handed on as it is, such as a pod patch. Unquoted numbers and booleans take their JSON types.
FreeForm = Annotated[dict[str, Any], BeforeValidator(partial(with_json_types, keep_versions=True))]
ProcessText = Annotated[str, AfterValidator(_process_text)]
SecretReference = Annotated[str, AfterValidator(_secret_reference)]
VariableName = Annotated[str, AfterValidator(_variable_name)]
