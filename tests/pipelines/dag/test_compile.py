import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from components.core.errors import BadInputError
from components.spec.load import load_spec
from pipelines.dag.compiler import compile_pipeline
from tests.steps import compiled_request, spec_of


def compiled(*words, seed="0"):
    command = [sys.executable, "-m", "pipelines.compile", *words]
    subprocess.run(command, check=True, capture_output=True, env={"PYTHONHASHSEED": seed, "MINE": "hunter2"})
    return Path("pipeline.yaml").read_text()


@pytest.fixture(scope="module")
def default(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("compile"))
        return compiled()


def test_the_yaml_is_one_document_with_the_same_bytes_each_time(default):
    parameters = yaml.safe_load(default)["root"]["inputDefinitions"]["parameters"]

    assert compiled(seed="1") == default
    assert {name: each["parameterType"] for name, each in parameters.items()} == dict.fromkeys(
        ["spec", "overrides", "site", "run_id"], "STRING"
    ) | {"report_only": "BOOLEAN"}
    assert set(yaml.safe_load(default)["root"]["outputDefinitions"]["parameters"]) == {"outcome", "run_id", "result"}
    assert parameters["spec"]["defaultValue"] == "gke-cpu-hello"


def test_the_dag_is_the_documented_one_and_nothing_is_cached_or_installed(default):
    pipeline = yaml.safe_load(default)
    dags = [each["dag"]["tasks"] for each in (pipeline["root"], *pipeline["components"].values()) if "dag" in each]
    tasks = {name: task for dag in dags for name, task in dag.items()}
    (loop,) = (name for name, task in tasks.items() if "parameterIterator" in task)
    after = {name: set(task.get("dependentTasks", [])) for name, task in tasks.items()}

    assert (after["build-image"], after["check-ready"], after[loop]) == (set(), set(), {"build-image", "check-ready"})
    assert (after["evaluate"], after["gate"]) == ({"check-ready", loop}, {"evaluate"})
    assert "train-host" in pipeline["components"][tasks[loop]["componentRef"]["name"]]["dag"]["tasks"]
    assert tasks["clean-up"]["triggerPolicy"]["strategy"] == "ALL_UPSTREAM_TASKS_COMPLETED"
    assert not [name for name, task in tasks.items() if task.get("cachingOptions")]
    assert "pip install" not in str(pipeline["deploymentSpec"])
    artifacts = pipeline["components"]["comp-evaluate"]["outputDefinitions"]["artifacts"].values()
    assert {each["artifactType"]["schemaTitle"] for each in artifacts} == {
        "system.Metrics",
        "system.Markdown",
        "system.HTML",
    }


def test_steps_state_their_size_and_use_nothing_that_kfp_2_17_cannot_bear(default):
    containers = [each["container"] for each in yaml.safe_load(default)["deploymentSpec"]["executors"].values()]

    assert {
        (each["resources"]["resourceCpuRequest"], each["resources"]["resourceMemoryRequest"]) for each in containers
    } == {("100m", "512Mi")}
    assert "taskFinalStatus" not in default  # A driver that was retried would keep the exit task from starting.
    assert "policy:" not in default  # In a retryPolicy, it makes the server refuse the YAML.


def test_only_the_followers_are_limited_and_only_in_cpus(default):
    limits = {
        name: {key: value for key, value in each["container"]["resources"].items() if key.endswith("Limit")}
        for name, each in yaml.safe_load(default)["deploymentSpec"]["executors"].items()
    }

    assert limits.pop("exec-train-host") == {"cpuLimit": 1.0, "resourceCpuLimit": "1"}
    assert not any(limits.values())


def test_artifacts_go_beside_the_results_unless_the_site_is_kfps():
    def root(*words):
        return yaml.safe_load(compiled("gke-cpu-hello", "results=gs://b/r", *words)).get("defaultPipelineRoot")

    assert (root(), root("engine.endpoint=http://localhost:8080")) == ("gs://b/r/pipelines", None)


def test_a_spec_file_its_overrides_and_the_site_file_are_compiled_in():
    Path("nightly.yaml").write_text("target: {kind: job}\nenv: {RUN: 'python3 {{$}}'}\n")
    Path("meshmark.yaml").write_text("results: gs://bucket/results\n")

    text = compiled("nightly.yaml", "env.A=b c", "secrets.B=env:MINE")
    Path("nightly.yaml").unlink()
    spec = spec_of(*compiled_request(text, "hardware.hosts=3"))

    assert (spec.name, spec.results, spec.hardware.hosts) == ("nightly", "gs://bucket/results", 3)
    assert spec.env == {"RUN": "python3 {{$}}", "A": "b c"}
    assert "hunter2" not in Path("pipeline.yaml").read_text()


def test_the_files_that_a_spec_extends_are_compiled_in_without_their_credentials():
    Path("specs").mkdir()
    Path("specs/base.yaml").write_text("extends: gke-cpu-hello\nenv: {A: '1.10', B: low}\n")
    Path("specs/top.yaml").write_text(
        "extends: base.yaml\nenv: {B: high, HF_TOKEN: hunter2hunter2}\nhardware: {hosts: 3}"
    )
    wanted = load_spec("specs/top.yaml", ["env.HF_TOKEN=null"])

    text = compiled("specs/top.yaml", "env.HF_TOKEN=null")
    shutil.rmtree("specs")

    assert spec_of(*compiled_request(text)) == wanted
    assert "hunter2" not in text


def test_only_a_pipeline_of_meshmarks_is_overwritten():
    compiled("hello")
    assert "llm-tiny" in compiled("llm-tiny")
    Path("pipeline.yaml").write_text("extends: hello\n")

    with pytest.raises(BadInputError, match="is no pipeline that meshmark wrote"):
        compile_pipeline(Path("pipeline.yaml"), "pipeline.yaml", [])

    assert Path("pipeline.yaml").read_text() == "extends: hello\n"
