"""What the YAML carries from the site, and what is refused because steps share no machine with the user."""

import shlex
from pathlib import Path

import pytest
import yaml

from components.core.errors import UnavailableError
from components.core.variables import OWNER_VARIABLE
from components.spec.load import load_spec
from components.steps.claims import Request
from components.steps.environment import load_variables, step_environment
from components.steps.parameters import decode
from components.steps.plan import planned_runs
from components.steps.remote_checks import local_dependencies
from components.store.run import Run
from tests.steps import compiled_request, plan, spec_of

LLM = "target.kind=job workload.kind=llm"


def containers():
    return [
        each["container"]
        for each in yaml.safe_load(Path("pipeline.yaml").read_bytes())["deploymentSpec"]["executors"].values()
    ]


def compiled_spec():
    return spec_of(*compiled_request(Path("pipeline.yaml").read_bytes()))


def test_without_a_site_the_yaml_is_written_and_what_is_missing_is_said(command):
    missing = " ".join(command("compile")["missing"])

    assert all(key in missing for key in ("engine.steps_image", "results=gs://", "cloud.project"))
    assert compiled_spec().name == "gke-cpu-hello"


def test_the_site_gives_the_image_and_the_root_and_a_flag_wins(site, command):
    assert command("compile", "nightly.yaml")["missing"] == []
    first = Path("pipeline.yaml").read_bytes()
    command("compile", "nightly.yaml")

    assert Path("pipeline.yaml").read_bytes() == first
    assert yaml.safe_load(first)["defaultPipelineRoot"] == "gs://results/team/pipelines"
    assert {each["image"][:18] for each in containers()} == {"example.com/steps@"}
    command("compile", "nightly.yaml", "--steps-image=other.example/steps:1")
    assert {each["image"] for each in containers()} == {"other.example/steps:1"}


@pytest.mark.parametrize("public", ["[]", "env"])
def test_an_env_file_is_compiled_in(command, public):
    Path("vars.env").write_text("A='[1, 2]'\nB=null\nC=\n")
    command("compile", "gke-cpu-hello", "env_file=vars.env", f"not_secret={public}")
    Path("vars.env").unlink()

    assert compiled_spec().env == {"A": "[1, 2]", "B": "null", "C": ""}


def test_steps_get_their_variables_unchanged_and_the_yaml_holds_no_secret(monkeypatch):
    monkeypatch.setattr("os.environ", environment := {"SOURCE": "the-secret"})
    given = step_environment(load_spec("hello", ["engine.env.A=$(HOME) $$ {{$}}", "engine.secrets.B=env:SOURCE"]))
    environment.update(given)

    load_variables()

    assert (environment["A"], environment["B"]) == ("$(HOME) $$ {{$}}", "the-secret")
    assert not any(trap in value for value in given.values() for trap in ("$(", "$$", "{{", "the-secret"))


@pytest.mark.parametrize(
    ("words", "fix"),
    [
        ("", "target.kind is local"),
        (f"{LLM} workload.data=corpus.txt", "workload.data names corpus.txt"),
        (f"{LLM} workload.data=/data/../x 'target.volumes=[{{path: /data, claim: c}}]'", "target.volumes"),
        (f"{LLM} workload.data=corpus.txt image.ref=example.com/mine", "Copy it to a bucket"),
        (f"{LLM} workload.data=pydoc workload.tokenizer=tokenizer.json", "workload.tokenizer"),
        ("target.kind=job target.context=kind-1", "target.context=null"),
        ("target.kind=job alerts.webhook=env:SLACK", "gsm:NAME"),
        ("target.kind=job image.source=file:///repository", "git URL"),
        (f"{LLM} workload.data=gs://b/corpus.txt workload.tokenizer=gpt2", None),
        (f"{LLM} workload.data=/data/x 'target.volumes=[{{path: /data, claim: c}}]'", None),
        (f"{LLM} workload.data=/opt/corpus.txt image.ref=example.com/mine", None),
        ("target.kind=job alerts.webhook=env:SLACK engine.secrets.SLACK=gsm:slack", None),
    ],
)
def test_what_is_tied_to_this_machine_is_named_with_its_fix(words, fix):
    problems = local_dependencies(load_spec("hello", shlex.split(words)))

    assert [fix in problem for problem in problems] == ([True] if fix else [])


def test_run_refuses_before_it_calls_anything(kfp, command):
    assert "--engine local" in command("run", "hello", "--engine=kfp", "--dry-run", exit_code=2)["error"]
    error = command("run", "gke-cpu-hello", "alerts.webhook=k8s:a/b/c", "--engine=vertex", exit_code=2)["error"]

    assert all(key in error for key in ("steps_image", "results=gs://", "cloud.project", "target.cluster", "gsm:"))
    assert "engine.steps_image" in command("run", "gke-cpu-hello", "--engine=kfp", exit_code=2)["error"]
    assert "Did you mean vertex?" in command("run", "hello", "--engine=vertx", exit_code=2)["error"]
    assert "needs --engine" in command("run", "hello", "--detach", exit_code=2)["error"]
    assert (kfp.requests, Path(".meshmark").exists()) == ([], False)


@pytest.mark.parametrize("mark", ["KFP_POD_NAME", "VERTEX_AI_PIPELINES_RUN_LABELS"])
@pytest.mark.parametrize(
    ("spec", "overrides", "fix"),
    [
        ("hello", "results=gs://results", "target.kind is local"),
        ("gke-cpu-hello", "cloud.project=demo", "which steps cannot share"),
        ("gke-cpu-hello", "cloud.project=demo results=gs://results image.source=.", "is on a local disk"),
    ],
)
def test_the_plan_step_refuses_what_is_typed_into_a_console(storage, monkeypatch, capsys, mark, spec, overrides, fix):
    monkeypatch.setenv(mark, "set")

    with pytest.raises(SystemExit, match="2"):
        plan(spec, overrides, "", "", "engine-1")

    assert fix in capsys.readouterr().err
    assert (storage.buckets["results"], Path(".meshmark").exists()) == ({}, False)


def test_the_local_engine_works_inside_a_step_of_another_pipeline(monkeypatch):
    monkeypatch.setenv("KFP_POD_NAME", "a notebook's pipeline")
    monkeypatch.setenv(OWNER_VARIABLE, "1")

    assert Run.at(decode(plan("hello", "", "", "", "engine-1"))).exists()


def test_the_exit_task_finds_a_run_whose_spec_has_gone_or_says_that_it_cannot(tmp_path):
    (file := tmp_path / "spec.yaml").write_text("name: moved\n")
    in_the_sites_store = (str(file), "", "results: site-store", "", "engine-1")
    run = Run.at(decode(plan(*in_the_sites_store)))
    file.write_text("results: its-own\n")
    plan(str(file), "", "", "", "engine-2")
    file.unlink()

    assert [each.uri() for each in planned_runs(Request(*in_the_sites_store))] == [run.uri()]
    with pytest.raises(UnavailableError, match="meshmark cancel engine-2"):
        planned_runs(Request(str(file), "", "", "", "engine-2"))
    assert planned_runs(Request("no-such-preset", "", "", "", "engine-3")) == []


def test_compile_uploads_a_local_source_when_asked_to(site, storage, command):
    Path("code").mkdir()
    Path("code/Dockerfile").write_text("FROM scratch\n")
    words = ("compile", "nightly.yaml", "image.ref=null", "image.source=code")

    assert "meshmark compile --build" in command(*words)["missing"][0]
    assert command(*words, "--build")["missing"] == []
    assert compiled_spec().image.source.removeprefix("gs://results/") in storage.buckets["results"]
