from pathlib import Path

import pytest

from components.core.errors import BadInputError
from components.core.readiness import Level
from components.spec.load import load_spec
from components.workloads.registry import open_workload
from trainer.config import VARIABLE, Config, MeshShape


def workload(words=""):
    spec = load_spec("llm-tiny", words.split())
    return open_workload(spec)


def on(accelerator, words=""):
    return workload(
        f"hardware.accelerator={accelerator} hardware.hosts=null target.kind=jobset image.ref=a.example/b:1 {words}"
    )


def config(opened, attempt=0, run_uri="/run"):
    return Config.from_json(opened.program(run_uri=run_uri, attempt=attempt).env[VARIABLE])


@pytest.mark.parametrize(
    ("preset", "parameters"), [("7b", 6_738_415_616), ("8b", 8_030_261_248), ("70b", 70_553_706_496)]
)
def test_presets_have_the_published_number_of_parameters(preset, parameters):
    assert workload(f"workload.model.preset={preset}").describe()["model"]["parameters"] == parameters


@pytest.mark.parametrize("accumulation", [1, 4])
def test_flops_follow_maxtexts_rule_whatever_the_accumulation(accumulation):
    words = (
        f"workload.model.preset=7b workload.sequence_length=8192 hardware.hosts=1 workload.accumulation={accumulation}"
    )
    assert workload(words).expectations.flops_per_step / 1e12 == pytest.approx(1510.11, abs=0.005)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("workload.mesh.fsdp=3", "must divide the 2 devices"),
        ("workload.mesh.fsdp=1 workload.mesh.data=1", "must equal the 2 devices"),
        ("hardware.hosts=3 workload.mesh.fsdp=3", r"does not divide workload.model.width \(128\)"),
        ("hardware.hosts=4 workload.mesh.tensor=4", "does not divide workload.model.kv_heads"),
        ("workload.accumulation=3", "These do: 1, 2, 4"),
        ("workload.model.kv_heads=3", "does not divide workload.model.heads"),
        ("workload.model.head_size=7", "even size"),
        ("workload.attention=splash", "needs a TPU"),
        ("workload.profile_steps=[999]", "workload.steps is"),
        ("workload.data=[synthetic,a.txt]", "takes no other data"),
    ],
)
def test_what_cannot_run_is_refused_with_the_spec(words, message):
    with pytest.raises(BadInputError, match=message):
        workload(words)


@pytest.mark.parametrize(
    ("accelerator", "words", "mesh"),
    [
        ("v5litepod-16", "", MeshShape(data=16)),
        ("v5litepod-256", "workload.model.preset=7b hardware.slices=2", MeshShape(data=2, fsdp=256)),
        ("v5p-256", "workload.model.preset=70b workload.mesh.tensor=4", MeshShape(fsdp=32, tensor=4)),
        ("a3-highgpu-8g", "workload.model.preset=7b hardware.hosts=3", MeshShape(data=3, fsdp=8)),
        ("a3-highgpu-8g", "workload.model.preset=7b hardware.hosts=4", MeshShape(data=4, fsdp=8)),
        ("a3-highgpu-8g", "workload.model.preset=70b hardware.hosts=16", MeshShape(data=2, fsdp=64)),
        ("a3-highgpu-8g", "hardware.hosts=4 workload.mesh.data=2", MeshShape(data=2, fsdp=16)),
    ],
)
def test_the_default_mesh(accelerator, words, mesh):
    assert config(on(accelerator, words)).training.mesh == mesh


def test_a_t4_gets_float16_and_is_refused_bfloat16():
    assert [config(on(name)).training.dtype for name in ("t4-1", "a2-highgpu-1g")] == ["float16", "bfloat16"]
    with pytest.raises(BadInputError, match="lacks"):
        on("t4-1", "workload.dtype=bfloat16")
    with pytest.raises(BadInputError, match="needs a newer GPU"):
        on("t4-1", "workload.attention=cudnn")


def test_each_fault_that_ends_an_attempt_has_an_attempt_of_its_own():
    faults = "[{kind: hang, step: 9}, {kind: slow, step: 2}, {kind: kill, step: 4}, {kind: preempt, attempt: 3}]"
    opened = open_workload(load_spec("llm-tiny", [f"faults={faults}"]))
    kinds = [[drill.kind for drill in config(opened, attempt).training.drills] for attempt in range(4)]
    assert kinds == [["slow", "kill"], ["slow", "hang"], ["slow"], ["preempt", "slow"]]


def test_checkpoints_go_to_the_run_unless_a_folder_is_named():
    own, named = (config(workload(words)).training for words in ("", "workload.checkpoint_dir=/mine"))
    assert (own.checkpoints, own.checkpoint_at_end) == ("/run/checkpoints", False)
    assert (named.checkpoints, named.checkpoint_at_end) == ("/mine", True)


def test_checkpoints_that_cannot_be_written_are_found_before_the_run():
    (finding,) = workload("workload.checkpoint_dir=s3://b/c").check()
    assert (finding.level, finding.subject) == (Level.NEVER, "checkpoints")


def test_data_is_checked_where_this_machine_is_the_host():
    (missing,) = workload("workload.data=[a.txt]").check()
    assert (missing.level, "a.txt" in missing.message) == (Level.NEVER, True)
    assert all(finding.subject != "data" for finding in on("v4-8", "workload.data=[a.txt]").check())
    Path("a.txt").write_text("words " * 100)
    assert [finding.level for finding in workload("workload.data=[a.txt]").check()] == [Level.OK]


def test_a_short_probe_can_come_before_training():
    assert config(workload()).probing is None
    assert len(config(workload("workload.probe_first=true")).probing.message_bytes) == 1
