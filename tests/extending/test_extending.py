"""A new target, engine or policy is its own code and a line in a table. These tests add each to a copy."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli import meshmark, meshmark_json
from tests.cluster.objects import eventually
from tests.pipelines.engines.conftest import command, kfp, site, storage  # noqa: F401
from tests.standins.pipeline import Processes, cold_process

HERE = Path(__file__).parent
PROGRAM = ("workload.kind=command", "workload.parser=json", "hardware.hosts=1")


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """The variables that make meshmark run from that copy."""
    root = tmp_path_factory.mktemp("source")
    for package in ("components", "pipelines"):
        shutil.copytree(HERE.parents[1] / package, root / package)

    def add(toy, folder, table, after, line):
        shutil.copytree(HERE / toy, root / folder)
        before, after, rest = (root / table).read_text().partition(after)
        (root / table).write_text(f"{before}{after}{line}{rest}")

    add(
        "toy_target",
        "components/targets/toy",
        "components/spec/targets.py",
        'BatchTarget",',
        '"components.targets.toy.section:ToyTarget",',
    )
    add(
        "toy_engine",
        "pipelines/engines/toy",
        "pipelines/engines/registry.py",
        "ENGINES = {",
        '"toy": "pipelines.engines.toy.engine:Toy",',
    )
    add(
        "toy_policy",
        "components/campaigns/toy",
        "components/campaigns/policy.py",
        "POLICIES = {",
        '"repeat": "components.campaigns.toy.policy:Repeat",',
    )
    return {"PYTHONPATH": str(root)}


def test_a_new_target_is_planned_validated_and_run(extended):
    spec = ("hello", *PROGRAM, "workload.command=unused", "target.kind=toy", f"target.folder={Path.cwd()}/gangs")

    result = meshmark_json("run", *spec, "target.step_time_s=0.005", env=extended)

    assert (result["outcome"], result["metrics"]["step_time_s"], result["hosts"][0]["where"]) == (
        "passed",
        0.005,
        "a toy",
    )
    assert list(Path("gangs").iterdir()) == []
    assert meshmark_json("plan", *spec, env=extended)["manifests"] == [{"kind": "Toy", "hosts": 1}]
    assert "target.step_time_s" in meshmark("plan", *spec, "target.step_tim_s=1", env=extended).stderr
    assert "ToyTarget" in meshmark("schema", env=extended).stdout


def test_a_new_engine_runs_a_spec_on_an_existing_target(extended):
    program = 'workload.command=for n in $(seq 20); do echo {\\"step\\": $n, \\"step_time_s\\": 0.001}; done'

    result = meshmark_json("run", "hello", *PROGRAM, program, "--engine=toy", env=extended)

    assert (result["outcome"], result["metrics"]["step_time_s"]) == ("passed", 0.001)
    assert json.loads(Path(".meshmark/runs", result["run_id"], "claim.json").read_text())["engine_run_id"] == "toy-1"
    assert "Did you mean toy?" in meshmark("run", "hello", "--engine=toi", env=extended).stderr


START = """
import sys
from components.spec.load import load_spec
from components.store.campaign import Plan, Variant
from pipelines.api.campaigns import start_campaign
from pipelines.cli.display import terminal_display

plan = Plan(kind="repeat", variants={"only": Variant()})
with terminal_display(verbose=False) as display:
    start_campaign(load_spec("toy.yaml", sys.argv[2:]), plan, sys.argv[1], display, "repeat-1")
"""


@pytest.mark.parametrize("engine", ["local", "kfp"])
def test_a_new_policy_is_followed_cancelled_and_resumed(extended, request, monkeypatch, engine):
    if engine == "kfp":
        request.getfixturevalue("site")
        request.getfixturevalue("kfp").containers = lambda: Processes(start=cold_process)
    monkeypatch.setenv("PYTHONPATH", extended["PYTHONPATH"])
    runs = Path("runs").absolute()
    runs.touch()
    Path("toy.yaml").write_text("name: toy")
    second_hangs = f"workload.command=echo run >> {runs}; [ $(wc -l < {runs}) != 2 ] || sleep 500"
    with subprocess.Popen([sys.executable, "-c", START, engine, *PROGRAM[::2], second_hangs]) as following:
        eventually(lambda: following.poll() is not None or len(runs.read_text().split()) == 2, timeout_s=120)

        cancelled = meshmark_json("cancel", "repeat-1")

    assert (following.returncode, cancelled["interrupted"]) == (0, "cancelled")
    resumed = meshmark_json("resume", "latest")
    assert [each["outcome"] for each in resumed["trials"]] == ["passed", "cancelled", "passed", "passed"]
    assert [(each["id"], each["kind"], each["reason"]) for each in meshmark_json("experiments")] == [
        ("repeat-1", "repeat", "3 passed.")
    ]
