import subprocess

import pytest

from components.spec.load import load_spec
from components.workloads.registry import open_workload

HOST = {"PATH": "/usr/bin:/bin", "JAX_NUM_PROCESSES": "1", "JAX_PROCESS_ID": "0"}


@pytest.mark.parametrize(
    ("command", "code", "output"),
    [
        ("sh -c 'echo a; exit 3' 2>&1 | tee /dev/null", 3, "a\n"),
        ("exec sh -c 'exit 3' | cat", 3, ""),
        (["bash", "-lc", "(exit 3) | cat"], 3, ""),
        (["sh", "-e", "-c", "(exit 3) | cat; echo never"], 3, ""),
        (["env", "A=1", "bash", "--noprofile", "-euo", "nounset", "-c", "(exit 3) | cat"], 3, ""),
        ("yes | head -1 && echo skipped", 141, "y\n"),
        ("set +o pipefail; yes | head -1 && echo a", 0, "y\na\n"),
        ("yes | head -1", 0, "y\n"),
        ("set -e; yes | head -1; echo never", 141, "y\n"),
        (r"echo 'a\nb' | cat", 0, "a\nb\n"),
        ("false || echo a", 0, "a\n"),
        (["echo", "-c", "a | b"], 0, "-c a | b\n"),
    ],
)
def test_a_pipe_hides_no_crash_and_changes_nothing_else(command, code, output):
    spec = load_spec("workload: {kind: command, command: x}")
    spec = spec.model_copy(update={"workload": spec.workload.model_copy(update={"command": command})})
    program = open_workload(spec).program(run_uri="run", attempt=0)

    done = subprocess.run(program.argv, env=HOST | program.env, capture_output=True, text=True)

    assert (done.returncode, done.stdout) == (code, output)
