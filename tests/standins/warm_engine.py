"""A warm command's local engine. It is forked before the command starts, so it knows only what it is sent."""

import json
import os
import runpy
import signal
import subprocess
import sys
import traceback
from contextlib import contextmanager
from unittest import mock

_DRIVER = "pipelines.engines.local.driver"
_OPTIONS = {
    "stdin": subprocess.PIPE,
    "stdout": subprocess.PIPE,
    "stderr": subprocess.STDOUT,
    "bufsize": 0,
    "start_new_session": True,
}


@contextmanager
def forked_engine():
    from pipelines.engines.local import process

    unused = [subprocess.Popen(["false"], preexec_fn=_engine, **_OPTIONS)]

    def start(words, *, env, **options):
        if not unused:
            return subprocess.Popen(words, env=env, **options)
        assert (words[-2], options) == (_DRIVER, _OPTIONS)
        unused[0].stdin.write(json.dumps([str(words[-1]), env]).encode() + b"\n")
        return unused.pop()

    try:
        with mock.patch.object(
            process, "subprocess", mock.Mock(Popen=start, PIPE=subprocess.PIPE, STDOUT=subprocess.STDOUT)
        ):
            yield
    finally:
        for engine in unused:
            engine.communicate()


def _engine():
    """It runs in Popen's child, in place of the program."""
    code = 1
    try:
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))
        signal.signal(signal.SIGPIPE, signal.SIG_IGN)
        sys.stdin = os.fdopen(0)
        sys.stdout.reconfigure(write_through=True)
        if line := sys.stdin.readline():
            folder, env = json.loads(line)
            os.environ.clear()
            os.environ.update(env)
            sys.argv = [_DRIVER, folder]
            runpy.run_module(_DRIVER, run_name="__main__", alter_sys=True)
        code = 0
    except SystemExit as ended:
        print(ended.code, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(code)
