"""The built wheel, in a new environment away from the checkout. It needs a package index."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.optin

ROOT = Path(__file__).parent.parent
UV = str(Path(sys.executable).parent / "uv")
LIST_CONTEXT = """
from components.images.recipe import steps_recipe
from components.images.registry import Registries
from components.spec.load import load_spec
recipe = steps_recipe(load_spec("hello", ["cloud.project=p"]), Registries(), base="base@sha256:" + "0" * 64)
print(*(entry.name for entry in recipe.entries))
"""


def run(*words):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_an_installed_wheel_trains_compiles_and_finds_an_images_files_beside_packages_of_the_same_names(tmp_path):
    programs = tmp_path / "an env" / "bin"
    run(UV, "build", "--wheel", "--out-dir", "dist", ROOT)
    run(UV, "venv", "--python", sys.executable, programs.parent)
    (wheel,) = Path("dist").glob("*.whl")
    run(UV, "pip", "install", "--python", programs / "python", "--constraint", ROOT / "constraints.txt", wheel)
    run(programs / "python", "-m", "pipelines.compile")
    for package in ("components", "pipelines", "trainer", "images"):
        Path(package).mkdir()
        Path(package, "__init__.py").write_text("raise SystemExit('the wrong package')")

    result = json.loads(run(programs / "meshmark", "run", "llm-tiny", "workload.steps=8", "--json"))

    assert result["metrics"]["final_loss"] < result["metrics"]["initial_loss"]
    assert "<svg" in Path(result["report"]).read_text()
    assert "train-host" in Path("pipeline.yaml").read_text()
    context = run(programs / "python", "-P", "-c", LIST_CONTEXT).split()
    assert {"trainer/__main__.py", "components/spec/presets/hello.yaml", "images/requirements/steps.txt"} <= set(
        context
    )
