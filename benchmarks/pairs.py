"""What an experiment adds: a whole `meshmark ab` of two commits, for each pair, against the two programs run bare."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

from benchmarks._command import MESHMARK
from benchmarks._repository import commit_all, git

TARGET = 1.3
_PROGRAM = """import json, time
for step in range(1, 101):
    began = time.perf_counter()
    time.sleep(0.1)
    print(json.dumps({"step": step, "step_time_s": time.perf_counter() - began}))
"""


def timed(*command: str) -> tuple[float, bytes]:
    began = time.perf_counter()
    output = subprocess.run(command, capture_output=True, check=True).stdout
    return time.perf_counter() - began, output


def main() -> int:
    workload = json.dumps({"kind": "command", "command": [sys.executable, "train.py"], "parser": "json"})
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        git("init", "--quiet")
        for number in range(2):
            Path("train.py").write_text(f"{_PROGRAM}# Revision {number}\n")
            commit_all(f"Revision {number}")
        before, _ = timed(sys.executable, "train.py")
        words = ("hello", "hardware.hosts=1", f"workload={workload}", "--base=HEAD~1", "--head=HEAD", "--json")
        whole, output = timed(MESHMARK, "ab", *words)
        after, _ = timed(sys.executable, "train.py")
    pairs, bare = int(json.loads(output)["pairs"]), before + after
    print(
        f"pairs: an A/B takes {whole / pairs:.1f} s for each of its {pairs} pairs, and two bare programs {bare:.1f} s"
    )
    print(f"  ratio {whole / pairs / bare:.2f}; the target is at most {TARGET}")
    return whole / pairs / bare > TARGET


if __name__ == "__main__":
    sys.exit(main())
