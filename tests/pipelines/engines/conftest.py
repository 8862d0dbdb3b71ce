import copy
import json
from pathlib import Path

import pytest

from pipelines.cli.main import main
from pipelines.dag.compiler import _fixed, pipeline_document
from pipelines.engines import following, scheduling, submission
from tests.standins.batch import ON_BATCH, batch_cloud
from tests.standins.storage import cloud_storage

STEPS_IMAGE = f"example.com/steps@sha256:{'1' * 64}"
_COMPILED = {}


@pytest.fixture(autouse=True)
def _compile_each_pipeline_once(monkeypatch):
    def document(spec, *write):
        if (key := (json.dumps(_fixed(spec)), write)) not in _COMPILED:
            _COMPILED[key] = pipeline_document(spec, *write)
        return copy.deepcopy(_COMPILED[key])

    for module in (submission, scheduling):
        monkeypatch.setattr(module, "pipeline_document", document)


@pytest.fixture
def kfp(monkeypatch, tmp_path):
    from tests.standins.kfp import Kfp

    monkeypatch.setenv("KF_PIPELINES_SA_TOKEN_PATH", str(tmp_path / "token"))
    with Kfp() as server:
        monkeypatch.setenv("KF_PIPELINES_ENDPOINT", server.url)
        yield server


@pytest.fixture
def vertex(monkeypatch):
    from tests.standins.vertex import Vertex

    with Vertex() as server:
        monkeypatch.setenv("MESHMARK_ENDPOINT_AIPLATFORM", server.url)
        yield server


@pytest.fixture(params=["kfp", "vertex"])
def engine(request):
    """Either engine's stand-in. `flag` chooses it."""
    server = request.getfixturevalue(request.param)
    server.flag = f"--engine={request.param}"
    return server


@pytest.fixture
def storage(monkeypatch):
    with cloud_storage(monkeypatch, "results") as emulator:
        yield emulator


@pytest.fixture
def site(storage, monkeypatch, command):
    """A site whose results are in Cloud Storage and whose hosts run on Batch. It gives Batch's stand-in."""
    monkeypatch.setattr(following, "POLL_S", 0.1)
    monkeypatch.setattr(following, "ASK_ENGINE_EVERY_S", 0.1)
    with batch_cloud(monkeypatch) as batch:
        command("site", "results=gs://results/team", f"engine.steps_image={STEPS_IMAGE}", *ON_BATCH)
        Path("nightly.yaml").write_text("workload: {kind: command, command: echo up}\n")
        yield batch


@pytest.fixture
def command(capsys):
    """Runs meshmark in this process, which has the slow clients loaded, and gives its JSON. `errors` is the rest."""

    def run(*words, exit_code=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([*map(str, words), "--json"])
        output, run.errors = capsys.readouterr()
        assert ended.value.code == exit_code, output + run.errors
        return json.loads(output)

    return run
