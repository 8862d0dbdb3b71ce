"""A run as the first release stored it. The fixture must never be edited to make this pass."""

import json
import shutil
from pathlib import Path

import pytest

from components.measure.measure import measure
from components.spec.load import load_spec
from components.store.run import Run
from tests.cli import meshmark_json

SAMPLE = Path(__file__).parents[2] / "fixtures" / "run-1"
STORED = json.loads((SAMPLE / "runs/sample/result.json").read_text())


@pytest.fixture
def store(tmp_path):
    return shutil.copytree(SAMPLE, tmp_path / "store")


def test_its_result_and_logs_open_whole(store):
    shown = meshmark_json("show", "sample", "--results", store)
    lines = meshmark_json("logs", "sample", "--results", store)

    assert {key: shown[key] for key in STORED} == STORED
    assert {(line["attempt"], line["host"]) for line in lines} == {(0, 0), (0, 1), (1, 0), (1, 1)}


def test_its_spec_still_loads(store):
    assert load_spec(str(store / "runs/sample/spec.json")).faults[0].kind == "preempt"


def test_its_ledger_and_records_give_the_same_figures_again(store):
    result, _ = measure(Run.at(str(store / "runs/sample")))

    assert (result.outcome, result.restarts) == ("passed", 1)
    same = {name: value for name, value in STORED["metrics"].items() if name != "goodput"}
    assert {name: result.metrics[name] for name in same} == pytest.approx(same)
    assert result.metrics["goodput"] < STORED["metrics"]["goodput"]  # That release counted slow first steps in full.
