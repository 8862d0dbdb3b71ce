"""Installs libtpu (about 1 GB) into a temporary folder. Each compilation takes minutes of CPU time."""

import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

from tests.cli import meshmark_json

pytestmark = [pytest.mark.optin, pytest.mark.timeout(3600)]

CLUSTER = "{target: {kind: jobset}, image: {ref: 'a.example/b:1'}, workload: {kind: llm, batch_per_device: 1}}"


@pytest.fixture(scope="module")
def libtpu(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libtpu")
    wanted = next(line for line in metadata.requires("jax") if line.startswith("libtpu")).partition(";")[0]
    uv = Path(sys.executable).with_name("uv")
    subprocess.run([uv, "pip", "install", "--python", sys.executable, "--target", folder, wanted], check=True)
    return {"PYTHONPATH": str(folder)}


@pytest.mark.parametrize(("accelerator", "preset", "length"), [("v5litepod-256", "7b", 4096), ("v5p-256", "70b", 8192)])
def test_the_step_fits_and_the_estimate_is_within_a_quarter(libtpu, accelerator, preset, length):
    words = f"hardware.accelerator={accelerator} workload.model.preset={preset} workload.sequence_length={length}"
    plan = meshmark_json("plan", CLUSTER, *words.split(), "--compile", env=libtpu, timeout=3600)
    compiled = plan["compiled"]
    assert compiled["attention"] == "splash"
    assert compiled["bytes_per_device"] < plan["memory"]["device_bytes"]
    assert plan["memory"]["estimate_bytes"] == pytest.approx(compiled["bytes_per_device"], rel=0.25)
