"""Checking that an Artifact Registry repository exists before a build, whose push would be the first to find out."""

import re

from components.core.clients.google.calls import Service
from components.core.clients.google.rest import RestClient
from components.core.errors import MeshmarkError, NotFoundError, UnavailableError
from components.spec.image_reference import Reference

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
        RestClient(service).send("read the repository", f"v1/{path}", timeout_s=10)
    except NotFoundError:
        raise UnavailableError(
            f"There is no repository {name} in {location} to push to. Run `gcloud artifacts repositories create "
            f"{name} --repository-format docker --location {location} --project {project}`."
        ) from None
    except MeshmarkError:
        return
