import subprocess

import pytest

from components.workloads.environment import environment_script, read_environment


@pytest.mark.parametrize("command", ["cd /; exec env/bin/python train.py", ["env/bin/python", "train.py"]])
def test_versions_come_from_the_commands_own_environment_without_running_it(tmp_path, command):
    (python := tmp_path / "env/bin/python").parent.mkdir(parents=True)
    python.write_text("#!/bin/sh\ntouch ran\n")
    python.chmod(0o755)
    for name in ("jax-0.9.1", "jaxlib-0.9.0", "jax_cuda12_plugin-7", "nvidia_nccl_cu12-2.27.3", "libtpu-0.0.30"):
        (tmp_path / f"env/lib/python3.12/site-packages/{name}.dist-info").mkdir(parents=True)

    done = subprocess.run(["/bin/sh", "-c", environment_script(command)], env={}, capture_output=True, text=True)

    facts = read_environment(done.stderr.removesuffix("\n"))
    assert [facts[name] for name in ("jax", "jaxlib", "nccl", "libtpu")] == ["0.9.1", "0.9.0", "2.27.3", "0.0.30"]
    assert (done.stdout, (tmp_path / "ran").exists()) == ("", False)
