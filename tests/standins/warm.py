"""Steps that start with Google's libraries loaded, which are three quarters of a short step's time.

The container's command still runs in a shell, and each step is a process of its own that imports KFP and meshmark anew.
"""

import multiprocessing
import os
import runpy
import subprocess
import sys
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
# Under pytest, each new process imports pytest's main module again.
_CONTEXT.set_forkserver_preload(["pytest", "gcsfs", "google.cloud.batch_v1", "pydantic.main", "jinja2", "numpy"])
_NOTE_THE_CALL = """#!/bin/sh
printf '%s\\0' "$_KFP_RUNTIME" "$@" >"$0.call"
"""


class WarmProcess:
    """Like Popen with `start_new_session`, for a command whose last act is `python3 -m MODULE ...`."""

    def __init__(self, command, *, cwd, env, log):
        (shim := Path(cwd, "bin", "python3")).parent.mkdir()
        self._process = _CONTEXT.Process(target=_step, args=(command, cwd, env, log, shim))
        self._process.start()
        self.pid = self._process.pid

    def wait(self):
        self._process.join()
        return self._process.exitcode


def _step(command, cwd, env, log, shim):
    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    with log.open("ab") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    shim.write_text(_NOTE_THE_CALL)
    shim.chmod(0o700)
    subprocess.run(command, env=env | {"PATH": f"{shim.parent}:{env['PATH']}", "TMPDIR": cwd}, check=True)
    os.environ["_KFP_RUNTIME"], flag, *sys.argv = shim.with_suffix(".call").read_text().split("\0")[:-1]
    assert flag == "-m"
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
