"""The pieces of a bash script. Every value passes through `sh`, which quotes it."""

import shlex
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import yaml

_WIDTH = 110

PRELUDE = """\
set -euo pipefail
export CLOUDSDK_CORE_DISABLE_PROMPTS=1
exists() { "$@" >/dev/null 2>&1; }
fail() { echo "$1" >&2; exit 1; }
# A new account or webhook takes up to a minute to be known everywhere.
retry() { for _ in 1 2 3 4 5 6; do "$@" >/dev/null && return; sleep 10; done; "$@"; }
send() { kubectl apply --filename=- <<<"$1"; }
apply() { retry send "$(cat)"; }"""


class Code(str):
    """Shell text, which `sh` leaves as it is."""

    __slots__ = ()


@dataclass(frozen=True)
class SetupStep:
    about: str
    up: Sequence[str]  # Commands that may run any number of times.
    down: Sequence[str] = ()  # Those that undo them.
    kept: str = ""  # What the tear-down leaves, and why.
    is_shared: bool = True  # Whether other specs may rely on it.


def sh(*words: str | None) -> Code:
    """One command. None is left out."""
    lines = [""]
    for word in (each if isinstance(each, Code) else shlex.quote(each) for each in words if each is not None):
        if lines[-1] and len(lines[-1]) + len(word) > _WIDTH:
            lines.append("   ")
        lines[-1] += f" {word}" if lines[-1] else word
    return Code(" \\\n".join(lines))


def unless(probes: str | Sequence[str], command: str) -> str:
    """Runs `command` unless one of the probes succeeds."""
    return "".join(f"exists {probe} ||\n  " for probe in ([probes] if isinstance(probes, str) else probes)) + command


def when(probe: str, command: str) -> str:
    return f"if exists {probe}; then\n  {command}\nfi"


def when_prints(probe: str, text: str, command: str) -> str:
    return f'if [ "$({probe} 2>/dev/null)" = {shlex.quote(text)} ]; then\n  {command}\nfi'


def or_fail(probe: str, message: str) -> str:
    return f"{probe} >/dev/null ||\n  fail {shlex.quote(message)}"


def with_stdin(command: str, objects: Sequence[dict[str, Any]]) -> str:
    """`command`, with the objects as YAML on its standard input."""
    text = yaml.dump_all(objects, Dumper=_Dumper, sort_keys=False, default_flow_style=None, width=_WIDTH)
    return f"{command} <<'END'\n{text}END"


def comment(text: str) -> str:
    return textwrap.fill(text, _WIDTH, initial_indent="# ", subsequent_indent="# ", break_on_hyphens=False)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True
