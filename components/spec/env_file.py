"""Files of NAME=VALUE lines. Nothing in them is expanded.

python-dotenv misreads lines that are meant for a shell, such as `export A=1 B=2`, and says nothing.
"""

import re

from components.core.errors import BadInputError

_NAME = r"[A-Za-z_]\w*+"
_QUOTED = r"""'[^']*+'|"(?:[^"\\]|\\.)*+["]"""
_END = r"[ \t]*+(?:#[^\n]*+)?(?:\n|\Z)"
_FLAGS = re.DOTALL | re.ASCII

_SKIPPED = re.compile(rf"(?:[\s\ufeff]|#[^\n]*+|set [-+]a{_END})*+")
_WORD = re.compile(rf"""({_NAME})=({_QUOTED}|[^\s'"\\;]*+)""", _FLAGS)
# An export line is meant for a shell, where it may set several variables. Elsewhere a value runs to the line's end.
_SHELL_LINE = re.compile(rf"(?:export|declare -x)(?P<words>(?:(?:[ \t]|\\\n)++{_WORD.pattern})+);?{_END}", _FLAGS)
_PLAIN_LINE = re.compile(
    rf"""(?:export[ \t]++)?({_NAME})[ \t]*+=([ \t]*+(?:{_QUOTED})|(?![ \t]*+["'])[^\n]*+){_END}""", _FLAGS
)
_NAMES_LINE = re.compile(rf"export((?:[ \t]++{_NAME})++){_END}", _FLAGS)
_ESCAPES = {"n": "\n", "t": "\t", '"': '"', "\\": "\\", "$": "$"}


def parse_env_file(text: str, source: str) -> dict[str, str]:
    variables: dict[str, str] = {}
    position = 0

    def refusal(problem: str) -> BadInputError:
        line = text.count("\n", 0, position) + 1
        return BadInputError(f"{source}, line {line}: {problem}.")

    while (skipped := _SKIPPED.match(text, position)) and (position := skipped.end()) < len(text):
        if line := _SHELL_LINE.match(text, position):
            assignments = _WORD.findall(line["words"])
        elif line := _PLAIN_LINE.match(text, position):
            assignments = [line.groups()]
        elif (line := _NAMES_LINE.match(text, position)) and all(name in variables for name in line[1].split()):
            assignments = []
        else:
            raise refusal("expected NAME=VALUE, with quotes closed")
        for name, written in assignments:
            if variables.setdefault(name, value := _value(written)) != value:
                raise refusal(f"{name} is set twice. Keep one")
        position = line.end()
    return variables


def _value(written: str) -> str:
    text = written.lstrip(" \t")
    if text.startswith("'"):
        return text[1:-1]
    if text.startswith('"'):
        # A backslash at the end of a line joins it to the next, which is how long lists of flags are written.
        return re.sub(r"\\(?:[ \t]*\n|(.))", lambda each: _ESCAPES.get(each[1], each[0]) if each[1] else "", text[1:-1])
    return re.split(r"[ \t]#", written, maxsplit=1)[0].strip()
