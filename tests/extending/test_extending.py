"""A new target or engine is a folder and a line in a table. These tests add one of each to a copy of the source."""

import json
import shutil
from pathlib import Path

import pytest

from tests.cli import meshmark, meshmark_json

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
