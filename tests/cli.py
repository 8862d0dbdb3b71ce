"""Running the real command, as a user does."""

import json
import os
import subprocess
import sys
from pathlib import Path

MESHMARK = str(Path(sys.executable).parent / "meshmark")


def meshmark(*words, env=None, timeout=300, through=()):
    return subprocess.run(
        [*through, MESHMARK, *map(str, words)],
        capture_output=True,
        text=True,
        timeout=timeout,
        env={**os.environ, **(env or {})},
        check=False,
    )


def meshmark_json(*words, exit_code=0, **options):
    done = meshmark(*words, "--json", **options)
    assert done.returncode == exit_code, done.stdout + done.stderr
    return json.loads(done.stdout)
