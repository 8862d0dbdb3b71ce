"""Starting each step as a fork of a process that has loaded the steps. A new Python would take longer than a step.

multiprocessing's fork server listens on a path, which a long TMPDIR makes too long for a socket.
"""

import atexit
import gc
import importlib
import os
import socket
import sys
import traceback
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, NoReturn, cast

from components.core import withheld
from components.core.variables import NO_PLUGINS

_LOADED = (
    *(f"components.steps.{name}" for name in ("entry", "clean_up")),
    "components.targets.local.target",
    "components.workloads.builtin",
)


class ForkServer:
    """Make it before any thread is started. It ends with this process, and its steps write to this one's output."""

    def __init__(self, folder: Path) -> None:
        self._requests, theirs = socket.socketpair()
        if (pid := os.fork()) == 0:
            self._requests.close()
            _serve(theirs, folder)
        self._pid = pid
        theirs.close()

    def close(self) -> None:
        self._requests.close()
        os.waitpid(self._pid, 0)

    def run(self, full_command: list[str], env_vars: Mapping[str, str] | None = None) -> int:
        """In place of kfp.local's `run_local_subprocess`."""
        ours, theirs = Pipe()
        with ours:
            with theirs:
                socket.send_fds(self._requests, [b"."], [theirs.fileno()])
            with suppress(EOFError, ConnectionError):  # It was killed, or failed.
                ours.send((full_command, env_vars or {}, withheld.VALUES))
                return int(ours.recv())
        return 1


def _serve(requests: socket.socket, folder: Path) -> NoReturn:
    _load()
    while handles := socket.recv_fds(requests, 1, 1)[1]:
        with Connection(handles[0]) as connection:
            if os.fork() == 0:
                requests.close()
                _step(connection, folder)
    with suppress(ChildProcessError):  # So that `time` counts the steps' processor time and memory.
        while True:
            os.wait()
    os._exit(0)


def _load() -> None:
    os.environ.update(NO_PLUGINS, _KFP_RUNTIME="true")
    for name in ("kfp.dsl.executor_main", *_LOADED):
        importlib.import_module(name)
    gc.freeze()
    for stream in (sys.stdout, sys.stderr):  # One write for each line, since two steps may share the pipe.
        cast("Any", stream).reconfigure(line_buffering=True, write_through=False)


def _step(connection: Connection, folder: Path) -> NoReturn:
    code = 1
    try:
        command, env, credentials = connection.recv()
        withheld.VALUES.update(credentials)
        _execute(command, env, folder / f"step_{os.getpid()}.py")
        code = 0
    except SystemExit as ended:
        if isinstance(ended.code, str):
            print(ended.code, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    finally:
        with suppress(OSError):
            atexit._run_exitfuncs()
            sys.stdout.flush()
            connection.send(code)
        os._exit(code)


def _execute(command: list[str], env: Mapping[str, str], module: Path) -> None:
    """What a component's shell command does: it saves the source that follows it, and runs KFP's executor on that."""
    from kfp.dsl.executor_main import executor_main

    _shell, _option, _script, source, *arguments = command
    module.write_text(source)
    os.environ.update(env)
    sys.argv[1:] = ["--component_module_path", str(module), *arguments]
    executor_main()
