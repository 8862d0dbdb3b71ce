import copy
import json

import pytest

from pipelines.dag.compiler import _fixed, pipeline_document
from pipelines.engines import scheduling, submission
from tests.standins.project import Project

_COMPILED = {}


@pytest.fixture
def project(tmp_path_factory, monkeypatch):
    """Empty."""

    def compiled_once(spec, *write):
        if (key := (json.dumps(_fixed(spec)), write)) not in _COMPILED:
            _COMPILED[key] = pipeline_document(spec, *write)
        return copy.deepcopy(_COMPILED[key])

    for module in (submission, scheduling):
        monkeypatch.setattr(module, "pipeline_document", compiled_once)
    with Project(tmp_path_factory.mktemp("project"), monkeypatch) as project:
        yield project
