"""Running the real command, as a user does."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.standins import warm

MESHMARK = str(Path(sys.executable).parent / "meshmark")


def meshmark(*words, env=None, timeout=300, through=()):
    words, env = [*through, MESHMARK, *map(str, words)], {**os.environ, **(env or {})}
    if not through and warm.can_fork(env):
        return warm.run_script(words, env=env, timeout=timeout)
    return subprocess.run(words, capture_output=True, text=True, timeout=timeout, env=env, check=False)


def meshmark_json(*words, exit_code=0, **options):
    done = meshmark(*words, "--json", **options)
    assert done.returncode == exit_code, done.stdout + done.stderr
    return json.loads(done.stdout)
