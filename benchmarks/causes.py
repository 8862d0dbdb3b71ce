"""Puts slowdowns into JAX programs, and checks the first cause that `meshmark ab` gives. It needs a quiet machine.

The true size is the difference in elapsed time between the judged trials, of which the slowdown is the only cause.
Words on the command line choose the cases whose program or cause they name.
"""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks._command import meshmark
from benchmarks._slowdowns import ATTENTION, MLP, SLOWDOWNS, Edit, Program, Slowdown

_OWN = Path(__file__).parent / "slowed"
_PUBLIC = "MESHMARK_JAX_EXAMPLES"
_FEWEST, _LEAST_SLOWDOWN, _LEAST_RIGHT, _MOST_ERROR = 40, 0.1, 0.9, 0.25
_REFACTORINGS: Sequence[tuple[Program, Sequence[Edit]]] = (
    (MLP, [("layer", "dense"), ("update", "train"), ("import json", "# Moved.\n\nimport json")]),
    (ATTENTION, [("(x @ each for each in weights)", "reversed([x @ weights[at] for at in (2, 1, 0)])")]),
)


def _write(program: Program, folder: Path, call: str = "", edits: Sequence[Edit] = ()) -> None:
    text = (Path(os.environ[_PUBLIC]) if program.is_public else _OWN).joinpath(f"{program.name}.py").read_text()
    for old, new in edits:
        assert old in text, old
        text = text.replace(old, new)
    if call:
        line = call if "extra." in call else f"extra.{call}"
        text, count = re.subn(rf"^( +)(?={re.escape(program.loop)})", rf"\1{line}\n\1", text, flags=re.MULTILINE)
        assert count == 1, program.loop
    (folder / "examples").mkdir(parents=True)
    shutil.copy(_OWN / "datasets.py", folder / "examples")
    shutil.copy(_OWN / "extra.py", folder)
    (folder / f"{program.name}.py").write_text(
        "import extra\n" * bool(call) + text.replace("epochs = 10", "epochs = 30")
    )


def _compare(case: Slowdown) -> Any:
    program = case.program
    with tempfile.TemporaryDirectory() as name:
        _write(program, Path(name, "a"))
        _write(program, Path(name, "b"), case.call, case.edits)
        start = f"{sys.executable} {name}/%s/{program.name}.py"
        words = ["workload.kind=command", f"workload.command={start % 'a'}", "hardware.hosts=1", *program.settings]
        for setting in (f"workload.command={case.prefix}{start % 'b'}", *case.settings):
            words += ["-b", setting]
        return meshmark("ab", "{hardware: {devices_per_host: 1}}", *words, cwd=name, must_pass=False)


def judge(case: Slowdown) -> bool | None:
    """None if it did not slow the program enough to count."""
    found = _compare(case)
    judged = [each for each in found["trials"] if each["metrics"] and not each["left_out"]]
    assert {each["variant"] for each in judged} == {"a", "b"}, found["reason"]
    a, b = (median(e["metrics"]["elapsed_per_step_s"] for e in judged if e["variant"] == side) for side in "ab")
    first: dict[str, Any] = next(iter(found["causes"]), {"cause": "", "where": "", "seconds_per_step": 0})
    error = first["seconds_per_step"] / (b - a) - 1
    is_right = first["cause"] == case.cause and case.where in first["where"] and abs(error) <= _MOST_ERROR
    counts = b / a - 1 >= _LEAST_SLOWDOWN
    mark = "too small" if not counts else "right" if is_right else "WRONG"
    print(
        f"{mark:<10}{case.program.name}, {case.cause} {b / a - 1:+.0%}: {first['cause']}, off by {error:+.0%}", end=""
    )
    print(
        f", in {len(found['trials'])} trials. {first['where'] if is_right else found['causes'] or found['reason']}",
        flush=True,
    )
    return is_right if counts else None


def main(words: Sequence[str]) -> int:
    if not (has_public := bool(os.environ.get(_PUBLIC))):
        print(f"Set {_PUBLIC} to the folder `examples` of github.com/jax-ml/jax. Without it, the target is not met.")
    chosen = [each for each in SLOWDOWNS if {*words} <= {each.program.name, each.cause}]
    judged = [
        each for each in map(judge, (e for e in chosen if has_public or not e.program.is_public)) if each is not None
    ]
    print(f"The first cause and its size are right in {sum(judged)} of {len(judged)}. Target: 90% of {_FEWEST}.")
    alike = [_compare(Slowdown(program, "", "", edits=edits)) for program, edits in _REFACTORINGS if not words]
    is_same = [each["same_program"] is True and not each["causes"] for each in alike]
    print(f"Refactorings with the same program and no cause: {sum(is_same)} of {len(is_same)}.")
    return not (has_public and len(judged) >= _FEWEST and sum(judged) >= _LEAST_RIGHT * len(judged) and all(is_same))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
