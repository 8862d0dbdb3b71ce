"""The stand-ins are only as good as their refusals."""

import pytest
import requests

from tests.standins.cloud_build import CloudBuild
from tests.standins.discovery import discovery
from tests.standins.storage import Storage

STEP = {"name": "builder"}
REGIONAL = "/v1/projects/p/locations/r/builds"


@pytest.mark.parametrize(
    ("build", "problem"),
    [
        ({"stepz": []}, "body.stepz is not a field of Build"),
        ({"steps": [{"args": "x"}]}, "body.steps[0].args is 'x', not of type array"),
        ({"timeout": "1h"}, "does not match"),
        ({"options": {"logging": "LOUD"}}, "not one of"),
        ({"options": {"diskSizeGb": 100}}, "not of type string"),
        ({"status": "SUCCESS"}, "output only"),
        ({"substitutions": {"_A": 1}}, "not of type string"),
    ],
)
def test_a_body_that_breaks_the_schema_is_refused(build, problem):
    [found] = discovery("cloudbuild.v1").problems(build, "Build")
    assert problem in found


@pytest.mark.parametrize(
    ("path", "build", "problem"),
    [
        ("/v1/projects/p/builds", {}, "not a method that meshmark should call"),
        ("/v1/projects/p/regions/r/builds", {}, "There is no method"),
        (f"{REGIONAL}?requestId=1", {}, "takes no query parameter"),
        (REGIONAL, {"steps": [STEP | {"args": ["$HOME"]}]}, "substitution"),
        (REGIONAL, {"steps": [STEP], "tags": [], "serviceAccount": "a@b"}, "not a resource name"),
        (REGIONAL, {"steps": [STEP], "tags": [], "serviceAccount": "projects/p/serviceAccounts/a"}, "where its log"),
    ],
)
def test_a_bad_request_fails_the_test_even_if_the_client_ignores_the_answer(path, build, problem):
    with pytest.raises(AssertionError, match=problem), CloudBuild(Storage(), None) as service:
        requests.post(service.url + path, json=build, timeout=10)
