import os
import subprocess
import sys

import pytest

from components.core.errors import BadInputError
from components.measure.measure import measure
from components.run.readiness import prospective_gang
from components.spec.load import load_spec
from tests.stored_runs import open_run, store_attempt

ON = "hardware.compiler_flags=true"


def host_env(accelerator, *words):
    spec = load_spec("{target: {kind: jobset}}", [f"hardware.accelerator={accelerator}", *words])
    return prospective_gang(spec, "run").env


@pytest.mark.parametrize(
    ("words", "fusion", "data_parallel", "vmem"),
    [
        (["v4-16"], False, False, False),
        (["v5p-16", "hardware.slices=2"], False, True, False),
        (["v5litepod-16"], True, True, False),
        (["v6e-16"], True, False, True),
        (["tpu7x-16"], False, False, False),
    ],
)
def test_each_tpu_family_has_its_set_and_none_by_default(words, fusion, data_parallel, vmem):
    flags = host_env(*words, ON)["LIBTPU_INIT_ARGS"]

    assert "--xla_tpu_enable_latency_hiding_scheduler=true" in flags.split()
    assert [each in flags for each in ("collective_fusion", "data_parallel", "vmem")] == [fusion, data_parallel, vmem]
    assert "LIBTPU_INIT_ARGS" not in host_env(*words)


def test_env_wins_flag_by_flag():
    own = "--xla_gpu_enable_pipelined_all_gather=false --xla_dump_to='/my folder'"

    flags = host_env("h100-80gb-8", ON, f"env.XLA_FLAGS={own}")["XLA_FLAGS"]

    assert (flags.endswith(f" {own}"), flags.count("pipelined_all_gather"), flags.count("--xla_")) == (True, 1, 12)


def test_xla_knows_every_flag_for_gpus():
    def exit_code(flags):
        command = [sys.executable, "-c", "import jax; jax.devices()"]
        return subprocess.run(
            command, env=os.environ | {"XLA_FLAGS": flags}, capture_output=True, check=False
        ).returncode

    flags = host_env("h100-80gb-8", ON)["XLA_FLAGS"]

    assert (exit_code(flags), bool(exit_code(f"{flags} --xla_gpu_no_such_flag=true"))) == (0, True)


def test_the_result_of_any_program_records_them():
    words = ("hardware.accelerator=v6e-4", "target.kind=job", "workload.kind=command", "workload.command=true", ON)
    run = open_run("{format: 1}", *words)
    store_attempt(run, 0, [[]], start=0, end=5)

    assert measure(run)[0].environment.libtpu_flags == host_env("v6e-4", ON)["LIBTPU_INIT_ARGS"]


def test_on_cpus_an_ab_would_compare_nothing():
    with pytest.raises(BadInputError, match="none for cpu"):
        load_spec("hello", [ON])
