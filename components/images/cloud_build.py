"""Starting, adopting, following and cancelling builds on Cloud Build."""

import json
import time
from contextlib import suppress
from typing import Any

from components.core.blobs.store import open_blobs
from components.core.clients.google.auth import client_arguments
from components.core.clients.google.calls import ONE_TRY, Service
from components.core.errors import CancelledError, MeshmarkError, UnavailableError
from components.images import archive, naming
from components.images.build_monitor import BuildMonitor, BuildNote
from components.images.cloud_request import build_request, content_tag, owner_tag
from components.images.recipe import Recipe
from components.images.registry import Registries
from components.images.source import store_archive
from components.spec.base import format_duration
from components.spec.image_reference import Reference
from components.spec.model import Spec

POLL_S = 3.0
# How long after its own limits the service may take to end a build.
SLACK_S = 600.0
_CANCEL_TIMEOUT_S = 30.0
_WAITING = {
    "STATUS_UNKNOWN": "is starting",
    "PENDING": "is waiting for approval",
    "QUEUED": "is queued",
    "WORKING": "is working",
}

# A build as the REST API spells it.
Build = dict[str, Any]


class CloudBuild:
    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._project = spec.cloud.project or ""
        # Requests name this alone. Given a project_id as well, the REST transport drops the region without a word.
        self._parent = f"projects/{self._project}/locations/{spec.cloud.region}"
        self._client = _api().CloudBuildClient(**client_arguments("cloudbuild"))
        self._service = Service(
            name="cloudbuild", title="Cloud Build", project=self._project, role="roles/cloudbuild.builds.editor"
        )

    def build(self, recipe: Recipe, registries: Registries, monitor: BuildMonitor) -> tuple[Reference, Build]:
        staging = open_blobs(naming.staging_location(self._spec) or "")
        uri = store_archive(staging, archive.pack(recipe.workspace()))
        request = build_request(self._spec, recipe, archive_uri=uri, owner=monitor.owner)
        monitor.note(BuildNote(where="cloud-build"))
        try:
            build = self._follow(self._start(request, recipe, monitor), monitor)
            # Another run's cancellation is no reason for this one to end.
            while build["status"] == "CANCELLED" and owner_tag(monitor.owner) not in build.get("tags", []):
                build = self._follow(self._start(request, recipe, monitor), monitor)
        except BaseException:  # Ctrl-C too: a build does not stop when its caller does.
            with suppress(MeshmarkError):
                self.cancel(monitor.owner)
            raise
        if build["status"] != "SUCCESS":
            raise explain_failure(build, self._spec, recipe.image)
        pushed = {each.get("name"): each.get("digest") for each in build.get("results", {}).get("images", [])}
        digest = pushed.get(str(recipe.image))
        return recipe.image.pinned(digest) if digest else registries.resolve(recipe.image), build

    def cancel(self, owner: str) -> None:
        """Cancels the unfinished builds that `owner` started, and none that it merely waits for."""
        builds = self._service.call(
            "look for the run's build", lambda: self._unfinished(owner_tag(owner)), timeout_s=_CANCEL_TIMEOUT_S
        )
        for build in builds:
            self._cancel(build)

    def _start(self, request: Build, recipe: Recipe, monitor: BuildMonitor) -> Build:
        """The oldest unfinished build of this image, started now if there is none."""
        tag = content_tag(recipe)

        def adopt_or_create() -> Build:
            # Retried as a whole: a create that seemed to fail may have started a build, and it takes no request id.
            monitor.check()
            if running := self._unfinished(tag):
                return running[0]
            build = _api().Build.from_json(json.dumps(request))
            asked = _api().CreateBuildRequest(parent=self._parent, build=build)
            return _plain(self._client.create_build(request=asked, **ONE_TRY).metadata.build)

        started = self._service.call("start the build", adopt_or_create)
        # Runs that start together each find nothing and create a build. All but the oldest give way.
        oldest, *younger = self._service.call("list builds", lambda: self._unfinished(tag)) or [started]
        for build in younger:
            if owner_tag(monitor.owner) in build.get("tags", []):
                self._cancel(build)
        return oldest

    def _follow(self, build: Build, monitor: BuildMonitor) -> Build:
        limit_s = self._spec.limits.queue + self._spec.image.timeout
        deadline = time.monotonic() + limit_s + SLACK_S
        while build["status"] in _WAITING:
            monitor.say(f"Build {build['id']} {_WAITING[build['status']]}: {build.get('logUrl', 'no log yet')}")
            if time.monotonic() > deadline:
                raise UnavailableError(
                    f"Build {build['id']} {_WAITING[build['status']]} after {format_duration(limit_s)}, the sum of "
                    f"limits.queue and image.timeout. See {build.get('logUrl', 'the Cloud Build console')}"
                )
            time.sleep(POLL_S)
            monitor.check()
            build = self._get(build)
        monitor.check()
        return build

    def _unfinished(self, tag: str) -> list[Build]:
        """Oldest first. Builds are listed newest first, so one page holds all that can still be running."""
        request = _api().ListBuildsRequest(parent=self._parent, filter=f'tags="{tag}"', page_size=200)
        builds = self._client.list_builds(request=request, **ONE_TRY).builds
        oldest_first = sorted(builds, key=lambda build: (build.create_time, build.id))
        return [build for build in map(_plain, oldest_first) if build["status"] in _WAITING]

    def _get(self, build: Build) -> Build:
        request = _api().GetBuildRequest(name=f"{self._parent}/builds/{build['id']}")
        return _plain(
            self._service.call("follow the build", lambda: self._client.get_build(request=request, **ONE_TRY))
        )

    def _cancel(self, build: Build) -> None:
        request = _api().CancelBuildRequest(name=f"{self._parent}/builds/{build['id']}")
        try:
            self._service.call(
                f"cancel build {build['id']}",
                lambda: self._client.cancel_build(request=request, **ONE_TRY),
                timeout_s=_CANCEL_TIMEOUT_S,
            )
        except MeshmarkError:
            if self._get(build)["status"] in _WAITING:  # Otherwise it ended by itself meanwhile.
                raise


def _plain(build: Any) -> Build:
    text = _api().Build.to_json(build, use_integers_for_enums=False, always_print_fields_with_no_presence=False)
    return {"status": "STATUS_UNKNOWN", **json.loads(text)}


def explain_failure(build: Build, spec: Spec, image: Reference) -> MeshmarkError:
    """Only a broken or slow Dockerfile is `failed`. The rest says nothing about the code."""
    failure = build.get("failureInfo", {})
    steps = [step for step in build.get("steps", []) if not step.get("allowFailure")]
    step = next((step.get("id") for step in steps if step.get("status") in ("FAILURE", "TIMEOUT")), None)
    detail = " ".join(str(failure.get("detail") or build.get("statusDetail") or "").split()).rstrip(".")
    account = f"serviceAccount:{spec.cloud.service_account or 'BUILD_ACCOUNT'}"
    grant = f"`gcloud projects add-iam-policy-binding {spec.cloud.project} --member {account} --role roles/{{}}`"
    cannot_push = (
        UnavailableError,
        f"could not push to {image.name}",
        f"Run {grant.format('artifactregistry.writer')}.",
    )
    endings: dict[str, tuple[type[MeshmarkError], str, str]] = {
        "TIMEOUT": (MeshmarkError, f"took over {format_duration(spec.image.timeout)}", "Raise image.timeout."),
        "EXPIRED": (UnavailableError, "never left the queue", "Raise limits.queue, or try another cloud.region."),
        "INTERNAL_ERROR": (UnavailableError, "met an error inside Cloud Build", "Try again."),
        "CANCELLED": (CancelledError, "was cancelled in Cloud Build", ""),
        "PUSH_FAILED": cannot_push,
        "PUSH_NOT_AUTHORIZED": cannot_push,
        "FETCH_SOURCE_FAILED": (
            UnavailableError,
            "could not read its source",
            f"Run {grant.format('storage.objectViewer')}.",
        ),
        "LOGGING_FAILURE": (UnavailableError, "could not write its log", f"Run {grant.format('logging.logWriter')}."),
    }
    cause = failure.get("type") if build["status"] == "FAILURE" else build["status"]
    kind, what, fix = endings.get(cause, (MeshmarkError, "failed", ""))
    sentence = f"Build {build['id']} {what}{f' in step {step}' if step else ''}{f': {detail}' if detail else ''}."
    return kind(" ".join(filter(None, [sentence, fix, build.get("logUrl") and f"Log: {build['logUrl']}"])))


def _api() -> Any:
    from google.cloud.devtools import cloudbuild_v1

    return cloudbuild_v1
