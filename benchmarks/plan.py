"""`meshmark plan` for a v5litepod-256 slice against xpk's dry run of the same workload. Target: twice as fast."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks._command import MESHMARK
from benchmarks._offline import LOOPBACK_ONLY

_XPK = "xpk==1.16.0"
_ROUNDS = 11
_TARGET = 2.0
_IMAGE = "example.invalid/bench:1"
# xpk sends telemetry even in a dry run.
_ENV = {"TELEMETRY_ENABLED": "false", "NO_GCE_CHECK": "true"}


def _install_xpk() -> Path:
    venv = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "meshmark" / _XPK.replace("==", "-")
    if not (venv / ".ready").exists():
        uv = Path(sys.executable).with_name("uv")
        subprocess.run([uv, "venv", "--quiet", "--allow-existing", "--python", sys.executable, venv], check=True)
        subprocess.run([uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", venv, _XPK], check=True)
        (venv / ".ready").touch()
    return venv / "bin" / "xpk"


def _seconds(argv: list[str], folder: str) -> float:
    """Runs a contestant, which must write a JobSet for the slice to standard output or to out.yaml."""
    manifest = Path(folder, "out.yaml")
    manifest.write_text("")
    began = time.perf_counter()
    done = subprocess.run([*LOOPBACK_ONLY, *argv], cwd=folder, env=os.environ | _ENV, capture_output=True, text=True)
    took = time.perf_counter() - began
    output = done.stdout + manifest.read_text()
    if done.returncode or "kind: JobSet" not in output or "16x16" not in output:
        sys.exit(f"{argv[0]} did not plan the slice:\n{done.stdout}{done.stderr}")
    return took


def main() -> int:
    ours = [
        MESHMARK,
        "plan",
        "{target: {kind: jobset, queue: multislice-queue}}",
    ]
    ours += ["hardware.accelerator=v5litepod-256", "hardware.slices=2", f"image.ref={_IMAGE}"]
    ours += ["workload.kind=command", "workload.command=python3 train.py"]
    theirs = [str(_install_xpk()), "workload", "create", "--dry-run", "--project", "demo-project", "--cluster", "demo"]
    theirs += ["--zone", "us-central2-b", "--workload", "bench", "--tpu-type", "v5litepod-256", "--num-slices", "2"]
    theirs += ["--docker-image", _IMAGE, "--command", "python3 train.py", "--output-manifest-file", "out.yaml"]
    with tempfile.TemporaryDirectory() as folder:
        _, *rounds = [(_seconds(ours, folder), _seconds(theirs, folder)) for _ in range(_ROUNDS + 1)]
    low, ratio, high = statistics.quantiles([xpk / meshmark for meshmark, xpk in rounds])
    meshmark_s, xpk_s = map(statistics.median, zip(*rounds, strict=True))
    print(f"meshmark plan {meshmark_s:.2f} s, xpk's dry run {xpk_s:.2f} s (medians of {_ROUNDS} alternating runs)")
    print(f"{ratio:.2f} times as fast (quartiles {low:.2f} to {high:.2f}); the target is {_TARGET:g}")
    return ratio < _TARGET


if __name__ == "__main__":
    sys.exit(main())
