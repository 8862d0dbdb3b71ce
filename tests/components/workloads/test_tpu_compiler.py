"""Installs libtpu (about 1 GB) into a temporary folder. Each compilation takes minutes of CPU time."""

import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

from benchmarks._offline import LOOPBACK_ONLY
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


def compiled_plan(libtpu, words):
    return meshmark_json("plan", CLUSTER, *words.split(), "--compile", env=libtpu, timeout=3600, through=LOOPBACK_ONLY)


@pytest.mark.parametrize(("accelerator", "preset", "length"), [("v5litepod-256", "7b", 4096), ("v5p-256", "70b", 8192)])
def test_the_step_fits_and_the_estimate_is_within_a_quarter(libtpu, accelerator, preset, length):
    words = f"hardware.accelerator={accelerator} workload.model.preset={preset} workload.sequence_length={length}"
    plan = compiled_plan(libtpu, words)
    compiled = plan["compiled"]
    print(accelerator, preset, compiled)
    assert compiled["attention"] == "splash"
    assert compiled["collectives"]["all-gather"]  # On a slice without its wrap-around links they become all-reduces.
    assert compiled["bytes_per_device"] < plan["memory"]["device_bytes"]
    assert plan["memory"]["estimate_bytes"] == pytest.approx(compiled["bytes_per_device"], rel=0.25)


@pytest.mark.parametrize(
    ("hardware", "kind"),
    [
        ("hardware.accelerator=v4-16", "TPU v4"),
        ("hardware.accelerator=v5litepod-1", "TPU v5 lite"),
        ("hardware.accelerator=v5litepod-8", "TPU v5 lite"),
        ("hardware.accelerator=v6e-16 hardware.slices=2 workload.mesh.fsdp=8 workload.mesh.tensor=2", "TPU v6 lite"),
        ("hardware.accelerator=tpu7x-16", "TPU7x"),
    ],
)
def test_every_family_compiles(libtpu, hardware, kind):
    compiled = compiled_plan(libtpu, f"{hardware} workload.model.head_size=128")["compiled"]
    assert (compiled["device_kind"], compiled["attention"]) == (kind, "splash")


def test_a_step_that_cannot_fit_is_refused_in_the_compilers_words(libtpu):
    words = ["hardware.accelerator=v5litepod-4", "workload.model={layers: 64, width: 4096, mlp_width: 16384}"]
    refusal = meshmark_json("plan", CLUSTER, *words, "--compile", exit_code=2, env=libtpu, through=LOOPBACK_ONLY)
    assert "does not fit on v5litepod-4" in refusal["error"]
    assert "hbm" in refusal["error"].lower()
