"""Programs that use the real tqdm, Keras and Flax, run by the manual's specs, against their own clocks."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks._command import MESHMARK

ROOT = Path(__file__).parent.parent
LIBRARIES = ("tqdm", "keras", "flax")
MOST_ERROR = 0.03


def spec_in_manual(library: str) -> str:
    return str(re.findall(rf"# {library}\.yaml\n(.*?)```", (ROOT / "docs/your-program.md").read_text(), re.DOTALL)[0])


def run_program(library: str, folder: Path, *overrides: str) -> tuple[dict[str, Any], float]:
    """The result, and the step time that the program measured itself."""
    shutil.copy(ROOT / f"tests/programs/with_{library}.py", folder / "train.py")
    (folder / "spec.yaml").write_text(spec_in_manual(library))
    env = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "KERAS_HOME": str(folder)}
    argv = [MESHMARK, "run", "spec.yaml", "hardware.hosts=1", *overrides, "--json"]
    result = json.loads(subprocess.run(argv, cwd=folder, env=os.environ | env, stdout=subprocess.PIPE).stdout)
    assert result["outcome"] == "passed", result["reason"]
    return result, float((folder / "truth").read_text())


def main() -> int:
    errors: list[float] = []
    for library in LIBRARIES:
        with tempfile.TemporaryDirectory() as folder:
            result, truth = run_program(library, Path(folder))
        errors.append((seconds := result["metrics"]["step_time_s"]) / truth - 1)
        print(f"{library}: {seconds:.5f} s a step, against {truth:.5f} s by the program's clock: {errors[-1]:+.2%}")
    print(f"  the target is {MOST_ERROR:.0%}")
    return max(map(abs, errors)) > MOST_ERROR


if __name__ == "__main__":
    sys.exit(main())
