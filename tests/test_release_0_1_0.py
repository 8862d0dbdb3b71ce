"""What meshmark 0.1.0 offered and stored. Its fixtures are never edited to make these tests pass."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from pipelines.cli.main import load_command
from tests.cli import meshmark, meshmark_json

RELEASE = Path(__file__).parent / "fixtures" / "release-0.1.0"
OFFERED = yaml.safe_load((RELEASE / "offered.yaml").read_text())


@pytest.fixture
def store():
    """Four good nights, two slow ones, the first of those accepted, one more, and a run that kept a checkpoint."""
    shutil.unpack_archive(RELEASE / "store.tar.gz", ".meshmark")
    return Path(".meshmark").absolute()


def holds(new, old):
    """Whether JSON has all that it had. It may have gained keys."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old


def test_its_commands_and_flags_are_there():
    for name, flags in OFFERED["commands"].items():
        first, _, second = name.partition(" ")
        command = load_command(first).commands[second] if second else load_command(first)
        assert set(flags) <= {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}, name


def test_its_spec_keys_and_presets_are_there():
    schema = json.loads(meshmark("schema").stdout)

    def keys(node, prefix):
        inner = [*node.get("anyOf", ()), *node.get("oneOf", ()), *node.get("allOf", ())]
        inner += [node["items"]] if "items" in node else []
        inner += [schema["$defs"][node["$ref"].rpartition("/")[2]]] if "$ref" in node else []
        found = {key for each in inner for key in keys(each, prefix)}
        for name, each in node.get("properties", {}).items():
            found |= {prefix + name, *keys(each, f"{prefix}{name}.")}
        return found

    assert set(OFFERED["keys"]) - keys(schema, "") == set()
    assert set(OFFERED["presets"]) <= {each["name"] for each in meshmark_json("presets")}


def test_its_results_history_and_logs_open_whole(store):
    then = json.loads((RELEASE / "history.json").read_text())

    assert holds(meshmark_json("history"), then)
    assert [row["run_id"] for row in then if row["accepted"]] == ["night-5"]
    for run in ("night-4", "night-6", "trained"):
        assert holds(meshmark_json("show", run), json.loads((store / "runs" / run / "result.json").read_text()))
    assert [json.loads(line["text"])["step"] for line in meshmark_json("logs", "night-6")] == list(range(1, 13))


@pytest.mark.parametrize(("step_time_s", "exit_code"), [(0.015, 0), (0.03, 3)])
def test_the_next_night_is_judged_against_the_baseline_that_was_accepted(store, step_time_s, exit_code):
    Path("speed").write_text(str(step_time_s))

    result = meshmark_json("run", store / "runs/night-7/spec.json", f"results={store}", exit_code=exit_code)

    assert "the baseline of 0.015" in result["reason"]


def test_its_checkpoint_resumes_with_the_loss_that_it_gave(store):
    run = store / "runs/trained"

    resumed = (f"results={store}", f"workload.checkpoint_dir={run}/checkpoints")
    result = meshmark_json("run", run / "spec.json", *resumed, exit_code=5)  # Two steps are too few to time.

    losses = {
        record["step"]: record["loss"]
        for line in meshmark_json("logs", result["run_id"])
        if '"event":"step"' in line["text"] and (record := json.loads(line["text"]))
    }
    assert losses == pytest.approx({3: 2.7731926, 4: 2.7856905}, rel=1e-5)
