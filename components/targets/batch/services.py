"""The three Google services behind a Batch job, with their replies as plain data."""

import json
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

from components.core.clients.google.auth import client_arguments
from components.core.clients.google.calls import ONE_TRY, Service
from components.core.clients.google.rest import RestClient
from components.core.errors import ConflictError, NotFoundError, UnavailableError
from components.spec.model import Spec
from components.targets.batch.job import MANAGED_BY, Object

_PAGE = 1000
LOG_PAGE = 1000
# Other readers in the project may use up Cloud Logging's quota, which comes back each minute.
LOGGING_TIMEOUT_S = 150.0


def project_of(spec: Spec) -> str:
    if not spec.cloud.project:
        raise UnavailableError("Cloud Batch needs a project. Set cloud.project, here or in meshmark.yaml.")
    return spec.cloud.project


class Batch:
    def __init__(self, spec: Spec) -> None:
        self._parent = f"projects/{project_of(spec)}/locations/{spec.cloud.region}"
        self._service = Service(name="batch", title="Batch", project=project_of(spec), role="roles/batch.jobsEditor")

    def create(self, name: str, body: Object) -> None:
        """A job of this name that exists already is left as it is."""
        from google.cloud import batch_v1

        job = batch_v1.Job.from_json(json.dumps(body))
        request = {"parent": self._parent, "job_id": name, "job": job, "request_id": str(uuid.uuid4())}
        with suppress(ConflictError):
            self._service.call("create the Batch job", lambda: self._client.create_job(request, **ONE_TRY))

    def job(self, name: str) -> Object | None:
        try:
            return _plain(self._call("read the Batch job", self._client.get_job, name=self._path(name)))
        except NotFoundError:
            return None

    def tasks(self, name: str) -> list[Object]:
        """There are none until Batch has made them."""
        try:
            return self._pages("tasks", self._client.list_tasks, parent=f"{self._path(name)}/taskGroups/group0")
        except NotFoundError:
            return []

    def own_jobs(self) -> list[Object]:
        return self._pages(
            "jobs", self._client.list_jobs, parent=self._parent, filter=f'labels.{MANAGED_BY}="meshmark"'
        )

    def delete(self, name: str) -> None:
        with suppress(NotFoundError, ConflictError):
            self._call("delete the Batch job", self._client.delete_job, name=self._path(name))

    def _pages(self, field: str, method: Callable[..., Any], **request: Any) -> list[Object]:
        """Page by page, so that each is retried on its own."""
        found: list[Object] = []
        token = ""
        while True:
            page = self._call(f"list Batch {field}", method, **request, page_size=_PAGE, page_token=token)
            if page.unreachable:  # A task that is left out would seem never to have started.
                raise UnavailableError(f"Cannot list Batch {field}: Batch cannot reach {', '.join(page.unreachable)}.")
            found += map(_plain, getattr(page, field))
            if not (token := page.next_page_token):
                return found

    def _call(self, doing: str, method: Callable[..., Any], **request: Any) -> Any:
        return self._service.call(doing, lambda: method(request, **ONE_TRY))

    def _path(self, name: str) -> str:
        return f"{self._parent}/jobs/{name}"

    @cached_property
    def _client(self) -> Any:
        from google.cloud import batch_v1

        return batch_v1.BatchServiceClient(**client_arguments("batch"))


def _plain(message: Any) -> Object:
    return dict(type(message).to_dict(message, use_integers_for_enums=False, preserving_proto_field_name=False))


class Logging(RestClient):
    def __init__(self, spec: Spec) -> None:
        self.project = project_of(spec)
        super().__init__(
            Service(name="logging", title="Cloud Logging", project=self.project, role="roles/logging.viewer")
        )

    def page(
        self,
        condition: str,
        *,
        token: str = "",
        newest_first: bool = False,
        size: int = LOG_PAGE,
        timeout_s: float = LOGGING_TIMEOUT_S,
    ) -> Object:
        body = {
            "resourceNames": [f"projects/{self.project}"],
            "filter": condition,
            "orderBy": "timestamp desc" if newest_first else "timestamp asc",
            "pageSize": size,
            **({"pageToken": token} if token else {}),
        }
        return self.send("read the hosts' logs", "v2/entries:list", body, timeout_s=timeout_s)


class Compute(RestClient):
    def __init__(self, spec: Spec) -> None:
        self._root = f"compute/v1/projects/{project_of(spec)}"
        super().__init__(
            Service(name="compute", title="Compute Engine", project=project_of(spec), role="roles/compute.viewer")
        )

    def get(self, path: str) -> Object | None:
        """`path` is below the project, and may be empty. None if there is no such thing."""
        try:
            return self.send(f"read {path or 'the project'}", f"{self._root}/{path}".rstrip("/"))
        except NotFoundError:
            return None
