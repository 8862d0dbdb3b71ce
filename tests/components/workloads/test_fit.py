import re

import pytest

from components.core.errors import BadInputError
from components.core.readiness import Level
from components.spec.load import load_spec
from components.workloads.fit import compile_for_target, judge_fit
from components.workloads.registry import open_workload

CLUSTER = "{target: {kind: jobset}, image: {ref: 'a.example/b:1'}, workload: {kind: llm}}"


def spec(accelerator, preset, words=""):
    return load_spec(
        CLUSTER, [f"hardware.accelerator={accelerator}", f"workload.model.preset={preset}", *words.split()]
    )


def fit(*given):
    loaded = spec(*given)
    return judge_fit(loaded.workload, loaded.machines)


@pytest.mark.parametrize(
    "words",
    [
        "workload.mesh.fsdp=1",
        "workload.remat=none workload.sequence_length=8192",
        "workload.batch_per_device=32 workload.sequence_length=8192",
    ],
)
def test_the_advice_for_a_step_that_cannot_fit_makes_it_fit(words):
    finding = fit("v5litepod-256", "7b", words)
    assert finding.level is Level.NEVER
    advice = " ".join(re.findall(r"workload\.[\w.]+=\w+", finding.fix))
    assert fit("v5litepod-256", "7b", f"{words} {advice}").level is Level.OK


def test_a_model_too_large_for_the_slice_is_a_warning_in_the_plan_and_stops_the_run():
    workload = open_workload(spec("v5litepod-16", "70b"))
    assert any("Use more devices" in warning for warning in workload.describe()["warnings"])
    assert workload.check()[0].level is Level.NEVER


def test_auto_remat_recomputes_more_as_the_batch_grows():
    specs = (spec("v5p-256", "7b", f"workload.sequence_length=4096 workload.batch_per_device={n}") for n in (1, 16, 40))
    assert [open_workload(each).training.remat for each in specs] == ["dots", "attention", "full"]


def test_compiling_for_cpus_gives_the_compilers_figure_and_the_collectives():
    compiled = compile_for_target(load_spec("llm-tiny", ["workload.mesh.fsdp=2", "workload.model.layers=1"]))
    assert compiled["collectives"].keys() >= {"all-gather", "reduce-scatter"}
    assert 0.5 < compiled["estimate_bytes"] / compiled["bytes_per_device"] < 2


def test_compile_says_what_it_cannot_do():
    with pytest.raises(BadInputError, match="needs a GPU"):
        compile_for_target(spec("a3-highgpu-8g", "7b"))
    with pytest.raises(BadInputError, match="kind llm"):
        compile_for_target(load_spec("hello"))
