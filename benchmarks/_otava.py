"""Apache Otava as a gate. It pins other versions of numpy and scipy, so this file runs in an environment of its own."""

import importlib
import json
import os
import subprocess
import sys
import warnings
from pathlib import Path

VERSION = "0.8.0"


def install() -> Path:
    """The Python of Otava's environment, which is made on first use."""
    venv = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "meshmark" / f"otava-{VERSION}"
    if not (venv / ".ready").exists():
        uv = Path(sys.executable).with_name("uv")
        subprocess.run([uv, "venv", "--quiet", "--allow-existing", "--python", sys.executable, venv], check=True)
        subprocess.run([uv, "pip", "install", "--quiet", "--python", venv, f"apache-otava=={VERSION}"], check=True)
        (venv / ".ready").touch()
    return venv / "bin" / "python"


def _is_flagged(values: list[float]) -> bool:
    """With its defaults, and the runs so far: whether the latest change point that it finds is a slowdown."""
    found, _ = importlib.import_module("otava.analysis").compute_change_points(values)
    return bool(found and max(found, key=lambda point: point.index).stats.forward_rel_change() > 0)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    # Each request is a series, and the first of its runs to judge.
    requests = json.loads(Path(sys.argv[1]).read_text())
    print(json.dumps([[_is_flagged(each[: run + 1]) for run in range(first, len(each))] for each, first in requests]))
