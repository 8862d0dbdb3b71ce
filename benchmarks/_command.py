"""The installed command, as a user calls it."""

import json
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

MESHMARK = str(Path(sys.executable).with_name("meshmark"))


def meshmark(*words: str, cwd: Path | str | None = None, must_pass: bool = True) -> Any:
    """What it prints with `--json`. An error in place of a result always ends the benchmark."""
    done = subprocess.run([MESHMARK, *words, "--json"], cwd=cwd, capture_output=True, text=True, check=False)
    if done.returncode and (must_pass or not done.stdout or "error" in json.loads(done.stdout)):
        raise SystemExit(f"`meshmark {shlex.join(words)}` exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return json.loads(done.stdout)
