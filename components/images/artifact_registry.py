"""Checking that an Artifact Registry repository exists before a build, whose push would be the first to find out."""

import re
from typing import Any

from components.errors import MeshmarkError, UnavailableError
from components.google.access import credentials_for, endpoint_override
from components.google.calls import NotFoundError, Service
from components.images.reference import Reference

_NAME = re.compile(r"([\w-]+)-docker\.pkg\.dev/([^/]+\.[^/]+/[^/]+|[^/]+)/([^/]+)/.+")


def require_repository(image: Reference) -> None:
    """Raises only if the repository is known to be missing. The account may push without being allowed to look."""
    if not (parts := _NAME.fullmatch(image.name)):
        return
    location, project, name = parts[1], parts[2].replace("/", ":"), parts[3]
    service = Service(
        name="artifactregistry", title="Artifact Registry", project=project, role="roles/artifactregistry.reader"
    )
    path = f"projects/{project}/locations/{location}/repositories/{name}"
    try:
        service.call("read the repository", lambda: _get(path), patience_s=10)
    except NotFoundError:
        raise UnavailableError(
            f"There is no repository {name} in {location} to push to. Run `gcloud artifacts repositories create "
            f"{name} --repository-format docker --location {location} --project {project}`."
        ) from None
    except MeshmarkError:
        return


def _get(path: str) -> Any:
    from google.api_core.exceptions import from_http_response
    from google.auth.transport.requests import AuthorizedSession

    endpoint = endpoint_override("artifactregistry") or "https://artifactregistry.googleapis.com"
    with AuthorizedSession(credentials_for("artifactregistry")) as session:
        response = session.get(f"{endpoint}/v1/{path}", timeout=30)
    if not response.ok:
        raise from_http_response(response)
    return response.json()
