"""Cloud Build's regional builds. Set MESHMARK_ENDPOINT_CLOUDBUILD to `url`. No step is run."""

import re
from datetime import UTC, datetime

from google.cloud.devtools import cloudbuild_v1

from tests.standins.discovery import GoogleStandIn, ServiceError, Violation

UNFINISHED = ("STATUS_UNKNOWN", "PENDING", "QUEUED", "WORKING")


class CloudBuild(GoogleStandIn):
    api = "cloudbuild.v1"
    messages = cloudbuild_v1

    def __init__(self, storage, registry):
        super().__init__()
        self._storage, self._registry = storage, registry
        self.builds = []
        # The fields that each build takes on at its first look, its second, and so on. It then stays as it is.
        self.course = [{"status": "WORKING"}, {"status": "SUCCESS"}]
        self._looks = {}

    def advance(self, build, status, **fields):
        with self.lock:
            build.update(status=status, **fields)
            if status == "SUCCESS":
                pushed = [{"name": name, "digest": self._registry.push(name, build["id"])} for name in build["images"]]
                build.setdefault("results", {"images": pushed})
            if status == "TIMEOUT" or build.get("failureInfo", {}).get("type") == "USER_BUILD_STEP":
                for step in build["steps"][:2]:
                    step["status"] = "FAILURE" if step.get("allowFailure") else status

    def projects_locations_builds_create(self, call):
        _check_rules(call.body)
        source = call.body["source"]["storageSource"]
        if source["object"] not in self._storage.buckets.get(source["bucket"], {}):
            raise Violation(f"The source {source} was never uploaded")
        number = f"build-{len(self.builds) + 1}"
        build = {
            **call.body,
            "steps": [dict(step) for step in call.body["steps"]],
            "id": number,
            "name": f"{call.parameters['parent']}/builds/{number}",
            "status": "QUEUED",
            "createTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            "logUrl": f"https://console.example/{number}",
        }
        self.builds.append(build)
        kind = "type.googleapis.com/google.devtools.cloudbuild.v1.BuildOperationMetadata"
        return {"name": f"{call.parameters['parent']}/operations/{number}", "metadata": {"@type": kind, "build": build}}

    def projects_locations_builds_get(self, call):
        build = self._find(call.parameters["name"])
        looks = self._looks[build["id"]] = self._looks.get(build["id"], 0) + 1
        if build["status"] in UNFINISHED and looks <= len(self.course):
            self.advance(build, **self.course[looks - 1])
        return build

    def projects_locations_builds_list(self, call):
        wanted = re.fullmatch(r'tags="([\w.-]+)"', call.parameters.get("filter", ""))
        if not wanted:
            raise Violation("Only a filter by one tag is understood")
        here = (build for build in reversed(self.builds) if build["name"].startswith(f"{call.parameters['parent']}/"))
        return {"builds": [build for build in here if wanted[1] in build["tags"]]}

    def projects_locations_builds_cancel(self, call):
        build = self._find(call.parameters["name"])
        if build["status"] not in UNFINISHED:
            raise ServiceError(400, "The build has finished.", status="FAILED_PRECONDITION")
        self.advance(build, "CANCELLED")
        return build

    def _find(self, name):
        if found := [build for build in self.builds if build["name"] == name]:
            return found[0]
        raise ServiceError(404, "Requested entity was not found.")


def substituted(text):
    """What a step receives. meshmark defines no substitutions, so any `$` that is not doubled is a mistake."""
    if "$" in text.replace("$$", ""):
        raise Violation(f"{text!r} holds a $ that would be read as a substitution")
    return text.replace("$$", "$")


def _check_rules(build):
    """The rules that are in the service's manual and not in its schema."""
    for step in build["steps"]:
        words = [substituted(word) for word in (step["name"], *step.get("args", []), *step.get("env", []))]
        if len(step.get("args", [])) > 100 or max(map(len, words)) > 10_000:
            raise Violation("A step takes 100 arguments of 10,000 characters")
    if len(build.get("tags", [])) > 64 or not all(re.fullmatch(r"\w[\w.-]{0,127}", tag) for tag in build["tags"]):
        raise Violation("A build takes 64 tags of 128 letters, digits and _ . -")
    if account := build.get("serviceAccount"):
        if not re.fullmatch(r"projects/[^/]+/serviceAccounts/[^/]+", account):
            raise Violation("serviceAccount is not a resource name")
        if build.get("options", {}).get("logging") not in ("CLOUD_LOGGING_ONLY", "NONE") and "logsBucket" not in build:
            raise Violation("A build with a service account must say where its log goes")
