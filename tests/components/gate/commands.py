"""The commands that only read results, run in this process: a new one for each would take most of the tests' time."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from subprocess import CompletedProcess

import pytest

from pipelines.cli.main import main


def meshmark(*words):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err, pytest.raises(SystemExit) as end:
        main([str(word) for word in words])
    return CompletedProcess(words, end.value.code, out.getvalue(), err.getvalue())


def meshmark_json(*words, exit_code=0):
    done = meshmark(*words, "--json")
    assert done.returncode == exit_code, done.stdout + done.stderr
    return json.loads(done.stdout)
