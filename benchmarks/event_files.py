"""MaxText's step time, as one run's event files give it and as its log does."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import _maxtext
from benchmarks._command import MESHMARK
from benchmarks._offline import LOOPBACK_ONLY

_MOST_APART = 0.03


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        argv, env = _maxtext.command(_maxtext.install(), folder / "out", tuned=False, hosts=1, host=0)
        changed = {"enable_tensorboard=false": "enable_tensorboard=true", "steps=1000": "steps=20"}
        workload = {"kind": "command", "command": [changed.get(word, word) for word in argv]}
        workload |= {"parser": "tensorboard", "logdir": str(folder / "out")}
        del env["DECOUPLE_GCLOUD"]  # With it, MaxText writes no event files.
        spec = json.dumps({"hardware": {"hosts": 1}, "env": env, "workload": workload})

        def meshmark(*words: str, given: bytes = b"") -> bytes:
            command = [*LOOPBACK_ONLY, MESHMARK, *words]
            return subprocess.run(command, cwd=folder, input=given, stdout=subprocess.PIPE, check=True).stdout

        from_events = json.loads(meshmark("run", spec, "--json"))["metrics"]["step_time_s"]
        parsed = meshmark(
            "parse",
            "-",
            "workload: {kind: command, command: x, parser: maxtext}",
            "--json",
            given=meshmark("logs", "latest"),
        )
    apart = from_events / (from_log := json.loads(parsed)["metrics"]["step_time_s"]) - 1
    print(f"MaxText's step takes {from_events:.4f} s by its event files and {from_log:.4f} s by its log: {apart:+.2%}")
    print(f"  the target is within {_MOST_APART:.0%}")
    return int(abs(apart) > _MOST_APART)


if __name__ == "__main__":
    sys.exit(main())
