"""Steps and commands that start with their imports loaded, which are three quarters of a short one's time.

Each is still a process of its own, and a container's command still runs in a shell.
"""

import atexit
import gc
import multiprocessing.forkserver
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.standins.warm_engine import forked_engine

_CONTEXT = multiprocessing.get_context("forkserver")
# Under pytest, each new process imports pytest's main module again.
_LIBRARIES = ["pytest", "gcsfs", "google.cloud.batch_v1", "pydantic.main", "jinja2", "numpy"]
_CONTEXT.set_forkserver_preload(_LIBRARIES)
_STARTED_WITH = {}
_NOTE_THE_CALL = """#!/bin/sh
printf '%s\\0' "$_KFP_RUNTIME" "$@" >"$0.call"
"""


def load_meshmark():
    """Call it before any test changes the environment. Without it, only steps are warm, and only with libraries."""
    from pipelines.cli.commands import COMMANDS

    commands = [f"pipelines.cli.commands.{each.function.partition(':')[0]}" for each in COMMANDS.values()]
    later = ["components.steps.clean_up", "gcsfs.extended_gcsfs", "requests", "rich.console", "tenacity", "psutil"]
    _CONTEXT.set_forkserver_preload([*_LIBRARIES, __name__, "pipelines.cli.main", *commands, *later])
    multiprocessing.forkserver.ensure_running()
    _STARTED_WITH.update(os.environ)


def can_fork(env):
    """Not if a new Python would start differently in `env`."""
    changed = {name for name, _ in env.items() ^ _STARTED_WITH.items()}
    return bool(_STARTED_WITH) and not any(name.startswith(("PYTHON", "LC_", "LANG", "TZ")) for name in changed)


def run_script(words, *, env, timeout):
    """Like `subprocess.run` with its output captured as text."""
    with tempfile.TemporaryDirectory() as folder:
        streams = Path(folder, "stdout"), Path(folder, "stderr")
        process = _CONTEXT.Process(target=_script, args=(words, Path.cwd(), env, streams))
        process.start()
        try:
            process.join(timeout)
            if process.exitcode is None:
                raise subprocess.TimeoutExpired(words, timeout)
        finally:
            process.kill()
        return subprocess.CompletedProcess(words, process.exitcode, *(each.read_text() for each in streams))


def _script(words, cwd, env, streams):
    _enter(cwd, env, streams)
    sys.argv = words
    try:
        with forked_engine():
            runpy.run_path(words[0], run_name="__main__")
    finally:
        atexit._run_exitfuncs()


def _enter(cwd, env, streams):
    gc.freeze()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for number, path in enumerate(streams, 1):
        with path.open("ab") as file:
            os.dup2(file.fileno(), number)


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
    _enter(cwd, env, (log, log))
    shim.write_text(_NOTE_THE_CALL)
    shim.chmod(0o700)
    subprocess.run(command, env=env | {"PATH": f"{shim.parent}:{env['PATH']}", "TMPDIR": cwd}, check=True)
    os.environ["_KFP_RUNTIME"], flag, *sys.argv = shim.with_suffix(".call").read_text().split("\0")[:-1]
    assert flag == "-m"
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
