import json
from pathlib import Path
from urllib.parse import unquote

import pytest

from pipelines.cli.main import main
from tests.cli import meshmark
from tests.steps import compiled_request, plan, spec_of

SECRET = "hunter2-0123456789abcdef"
COMMAND = "workload: {kind: command, command: %s}\n"


@pytest.fixture
def compiled(capsys):
    def compile_it(files, *words, exit_code=0):
        for name, text in ({"nightly.yaml": "env: {A: '1e3'}\n"} | files).items():
            Path(name).write_text(text)
        with pytest.raises(SystemExit, match=rf"^{exit_code}$"):
            main(["compile", "nightly.yaml", *words, "--json"])
        if exit_code:
            return json.loads(capsys.readouterr().out)["error"]
        compile_it.text = Path("pipeline.yaml").read_text()
        return compiled_request(compile_it.text)

    return compile_it


@pytest.mark.parametrize(
    ("files", "words", "key"),
    [
        ({"nightly.yaml": f"env: {{HF_TOKEN: {SECRET}}}"}, [], "env.HF_TOKEN"),
        ({"meshmark.yaml": f"env: {{HF_TOKEN: {SECRET}}}"}, [], "env.HF_TOKEN"),
        ({".env": f"export HF_TOKEN={SECRET}"}, ["env_file=.env"], "env.HF_TOKEN"),
        ({}, [f"env={{HF_TOKEN: {SECRET}, B: 'c, d'}}"], "env.HF_TOKEN"),
        ({}, [f"engine.env.AWS_SECRET_ACCESS_KEY={SECRET}"], "engine.env.AWS_SECRET_ACCESS_KEY"),
        ({}, [f"env.PROXY=http://me:{SECRET}@proxy"], "env.PROXY"),
        ({"nightly.yaml": COMMAND % f"train hf_access_token={SECRET}"}, [], "workload.command"),
        ({"nightly.yaml": COMMAND % "[train, --token, x]"}, [f"workload.command.2={SECRET}"], "workload.command.2"),
    ],
)
def test_a_written_credential_is_refused(compiled, files, words, key):
    error = compiled(files, *words, exit_code=2)

    assert error.startswith(f"{key} seems to hold a credential")
    assert "hunter2" not in error
    assert not Path("pipeline.yaml").exists()


def test_a_step_refuses_one_in_its_parameters(capsys):
    with pytest.raises(SystemExit, match=r"^2$"):
        plan("hello", f"env.HF_TOKEN={SECRET}", "", "", "engine-1")

    assert "Set env.HF_TOKEN=null secrets.HF_TOKEN=" in capsys.readouterr().err
    assert not Path(".meshmark/runs").exists()


def test_a_credential_in_a_comment_or_an_overridden_layer_is_dropped_without_harm(compiled):
    files = {"meshmark.yaml": f"env: {{HF_TOKEN: {SECRET}}}", "nightly.yaml": f"env: {{A: '1e3'}}  # was {SECRET}"}
    parameters = compiled(files, "env.HF_TOKEN=disabled")

    assert "hunter2" not in unquote(compiled.text)
    assert spec_of(*parameters).env == {"HF_TOKEN": "disabled", "A": "1e3"}
    assert plan(*parameters)


def test_a_value_that_is_declared_no_secret_is_compiled_in(compiled):
    parameters = compiled({}, "env.HUB_SECRET=registry-1", "not_secret=env.HUB_SECRET")

    assert spec_of(*parameters).env["HUB_SECRET"] == "registry-1"


def test_the_site_file_takes_no_credential_and_one_that_is_there_can_be_moved_as_advised():
    refused = meshmark("site", f"env.HF_TOKEN={SECRET}")
    assert (refused.returncode, Path("meshmark.yaml").exists()) == (2, False)
    Path("meshmark.yaml").write_text(f"env: {{HF_TOKEN: {SECRET}}}")

    assert meshmark("site", "env.HF_TOKEN=null", "secrets.HF_TOKEN=gsm:hub").stderr == ""
    assert "hunter2" not in Path("meshmark.yaml").read_text()
