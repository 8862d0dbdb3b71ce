"""The presets' own commands, in real checkouts of MaxText and AXLearn, with small models on two CPU hosts."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from benchmarks._offline import LOOPBACK_ONLY
from components.spec.load import load_spec
from tests.cli import MESHMARK, meshmark_json

pytestmark = [pytest.mark.optin, pytest.mark.timeout(3000)]

ON_CPUS = ("target.kind=local", "hardware.accelerator=cpu", "hardware.hosts=2", "env.JAX_PLATFORMS=cpu")
OFFLINE = {"DECOUPLE_GCLOUD": "TRUE", "HF_HUB_OFFLINE": "1", "TFDS_DISABLE_GCS": "1"}
SMALL_MAXTEXT = (
    "hardware=cpu base_num_decoder_layers=1 base_emb_dim=64 base_num_query_heads=2 base_num_kv_heads=2 head_dim=32 "
    "base_mlp_dim=128 vocab_size=256 max_target_length=64 attention=dot_product enable_tensorboard=false"
)


def run_in_checkout(project, preset, command, *overrides):
    checkout, python = (os.environ.get(f"{project}_{part}") for part in ("CHECKOUT", "VENV"))
    if not (checkout and python):
        pytest.skip(
            f"Set {project}_CHECKOUT to a checkout, and {project}_VENV to an environment with its dependencies."
        )
    words = (preset, *ON_CPUS, f"results={Path('results').absolute()}", f"workload.command={command}", *overrides)
    env = os.environ | OFFLINE | {"PATH": f"{python}/bin:{os.environ['PATH']}", "HOME": str(Path.cwd())}
    done = subprocess.run(
        [*LOOPBACK_ONLY, MESHMARK, "run", *words, "--json"], cwd=checkout, env=env, capture_output=True, text=True
    )
    result = json.loads(done.stdout)
    assert result.get("outcome") == "passed", result.get("reason", result)
    print(result["reason"], result["metrics"], result.get("programs", [])[:2])
    return result


def assert_observing_changes_no_loss(result, *same_run):
    assert (result["environment"]["processes"], result["environment"]["observed"]) == (2, True)
    unobserved = run_in_checkout(*same_run, "workload.observe=false")
    assert losses(unobserved) == losses(result) != []


def losses(result):
    rows = meshmark_json("steps", result["run_id"], "--results=results")
    return [row["loss"] for row in rows if row["loss"] and row["step"] <= 500]


def test_maxtext_takes_the_presets_arguments_and_reaches_its_last_step():
    command = f"{load_spec('maxtext-v5e-256').workload.command} {SMALL_MAXTEXT}"

    result = run_in_checkout("MAXTEXT", "maxtext-v5e-256", command)

    assert [host["last_step"] for host in result["hosts"]] == [99, 99]
    assert_observing_changes_no_loss(result, "MAXTEXT", "maxtext-v5e-256", command)


def test_axlearn_takes_the_presets_arguments_and_xla_flags_and_is_stopped_at_the_last_step():
    command = f"{load_spec('axlearn-a3-7b').workload.command} --config=fuji-test-v1 --jax_backend=cpu"

    result = run_in_checkout("AXLEARN", "axlearn-a3-7b", command, "env.DATA_DIR=FAKE")

    assert min(host["last_step"] for host in result["hosts"]) >= 500
    assert_observing_changes_no_loss(result, "AXLEARN", "axlearn-a3-7b", command, "env.DATA_DIR=FAKE")
