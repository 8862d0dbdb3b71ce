import os
import signal
import subprocess

import pytest

from components.run.readiness import prospective_gang
from components.spec.load import load_spec
from components.targets.registry import open_target
from components.workloads.registry import open_workload
from tests.cli import meshmark_json


def start(spec, *overrides, host=3, **ambient):
    gang = prospective_gang(load_spec(spec, overrides, site=""), "run-7")
    told = {"JAX_COORDINATOR_ADDRESS": "first:77", "JAX_NUM_PROCESSES": str(gang.hosts), "JAX_PROCESS_ID": str(host)}
    env = {"PATH": os.environ["PATH"], **ambient, **gang.env, **told}
    return subprocess.Popen(gang.argv, env=env, stdout=subprocess.PIPE, text=True)


def variables(*overrides, **ambient):
    spec = "{hardware: {hosts: 2, slices: 2}, target: {kind: jobset}, workload: {kind: command, command: [env]}}"
    lines = start(spec, *overrides, **ambient).communicate()[0].splitlines()
    return dict(line.split("=", 1) for line in lines)


@pytest.mark.parametrize("from_kubernetes", [{}, {"JOB_COMPLETION_INDEX": "1"}, {"JOB_COMPLETION_INDEX": "3"}])
def test_maxtext_on_cpus_works_out_the_hosts_own_rank_and_a_name_that_resolves(from_kubernetes):
    env = variables("workload.parser=maxtext", **from_kubernetes)
    assert int(env["JOB_INDEX"]) * int(env["PROCESSES_IN_JOB"]) + int(env["JOB_COMPLETION_INDEX"]) == 3
    assert (env["JAX_COORDINATOR_ADDRESS"], env["JAX_PROCESS_COUNT"]) == ("first", "4")


def test_maxtext_and_axlearn_find_their_peers_on_gpus_and_the_users_values_win():
    env = variables("hardware.accelerator=l4-1", "workload.parser=maxtext", "env.NNODES=mine")
    assert [env[name] for name in ("JAX_COORDINATOR_IP", "JAX_COORDINATOR_PORT", "NODE_RANK")] == ["first", "77", "3"]
    assert [env[name] for name in ("DISTRIBUTED_COORDINATOR", "NUM_PROCESSES", "PROCESS_ID")] == ["first:77", "4", "3"]
    assert (env["JAX_COORDINATOR_ADDRESS"], env["NNODES"]) == ("first:77", "mine")


def test_axlearn_is_left_to_find_its_own_peers_on_tpus():
    env = variables("hardware.accelerator=v4-16")
    assert (env.keys() & {"DISTRIBUTED_COORDINATOR", "NUM_PROCESSES", "PROCESS_ID"}, env["NUM_TPU_SLICES"]) == (
        set(),
        "2",
    )


def test_the_output_folder_exists(tmp_path):
    with start("{results: a b, workload: {kind: command}}", 'workload.command=touch "$MESHMARK_OUTPUT/x"') as host:
        assert host.wait() == 0
    assert (tmp_path / "a b/runs/run-7/output/x").exists()


def test_a_signal_reaches_the_program_and_its_exit_code_is_the_hosts():
    script = "workload.command=trap 'exit 9' TERM; echo ready; while :; do sleep 0.05; done"
    with start("{workload: {kind: command}}", script) as host:
        host.stdout.readline()
        host.send_signal(signal.SIGTERM)
        assert host.wait() == 9


@pytest.mark.parametrize(
    ("preset", "words"),
    [
        ("maxtext-v5e-256", ["run_name=run-7", "base_output_directory=gs://a b/runs/run-7/output", "steps=100"]),
        ("axlearn-a3-7b", ["--trainer_dir=gs://a b/runs/run-7/output", "--mesh_selector=gpu-a3-highgpu-8g-256"]),
    ],
)
def test_a_presets_output_is_the_runs_own(tmp_path, preset, words):
    (tmp_path / "python3").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (tmp_path / "python3").chmod(0o755)
    received = start(preset, "results=gs://a b", PATH=str(tmp_path)).communicate()[0].splitlines()
    assert set(words) <= set(received)


@pytest.mark.parametrize(
    ("preset", "hosts"),
    [("maxtext-v5e-256", 64), ("axlearn-a3-7b", 32), ("ray-tpu-v4", 1), ("batch-t4", 1), ("batch-t4-torch", 1)],
)
def test_a_preset_is_planned_with_no_site_file(preset, hosts):
    spec = load_spec(preset, site="")
    gang = prospective_gang(spec, "run-7")
    assert (gang.hosts, gang.image in str(open_target(spec).manifests(gang))) == (hosts, True)
    assert open_workload(spec).describe().get("warnings", []) == []


def test_a_program_that_would_train_on_passes_once_it_has_reached_its_steps():
    line = "trainer process 0 step $n] Average step time: 0.001 seconds"
    script = f'workload.command=n=0; while :; do n=$((n + 100)); echo "{line}"; sleep 0.1; done'
    keys = ("workload.parser=axlearn", "workload.steps=500", "workload.stop_at_steps=true", "hardware.hosts=2")
    result = meshmark_json("run", "{workload: {kind: command}}", script, *keys)
    assert (result["outcome"], result["metrics"]["step_time_s"]) == ("passed", 0.001)
