"""Files of NAME=VALUE lines. Nothing in them is expanded."""

import re

from components.errors import BadInputError

_ASSIGNMENT = re.compile(
    r"""(?:export[ \t]+)?(?P<name>[A-Za-z_]\w*)[ \t]*=
        (?:[ \t]*'(?P<single>[^']*)' | [ \t]*"(?P<double>(?:[^"\\]|\\.)*+)" | (?![ \t]*["'])(?P<bare>[^\n]*))
        [ \t]*(?:\#[^\n]*)?(?:\n|\Z)""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_SKIPPED = re.compile(r"(?:\s|#[^\n]*)*+")
_ESCAPES = {"n": "\n", "t": "\t", '"': '"', "\\": "\\", "$": "$"}


def parse_env_file(text: str, source: str) -> dict[str, str]:
    variables: dict[str, str] = {}
    position = 0
    while (skipped := _SKIPPED.match(text, position)) and skipped.end() < len(text):
        match = _ASSIGNMENT.match(text, skipped.end())
        if match is None or match["name"] in variables:
            line = text.count("\n", 0, skipped.end()) + 1
            problem = f"{match['name']} is set twice. Keep one" if match else "expected NAME=VALUE, with quotes closed"
            raise BadInputError(f"{source}, line {line}: {problem}.")
        if match["double"] is not None:
            value = re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[0]), match["double"])
        elif match["single"] is not None:
            value = match["single"]
        else:
            value = re.split(r"[ \t]#", match["bare"], maxsplit=1)[0].strip()
        variables[match["name"]] = value
        position = match.end()
    return variables
