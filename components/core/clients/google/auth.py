"""Credentials and endpoints for Google's services."""

import logging
import os
from functools import cache
from pathlib import Path
from typing import Any

from components.core.errors import UnavailableError
from components.core.retry import with_retries

LOGIN = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."
SCOPE_FIX = (
    "No role helps with that. On GKE, give the pod a Google account through Workload Identity; on a VM, set its scopes "
    "to cloud-platform."
)
_TOKEN_TIMEOUT_S = 10.0
_SCOPES = ("https://www.googleapis.com/auth/cloud-platform",)
# Set by Kubernetes, Vertex, Cloud Run, or a user who has a metadata server elsewhere.
_SIGNS_OF_A_CLOUD = ("KUBERNETES_SERVICE_HOST", "CLOUD_ML_PROJECT_ID", "K_SERVICE", "CLOUD_RUN_JOB", "GCE_METADATA_IP")


def endpoint_override(service: str) -> str | None:
    """MESHMARK_ENDPOINT_CLOUDBUILD, for instance: a private endpoint or an emulator, as a URL."""
    return os.environ.get(f"MESHMARK_ENDPOINT_{service.upper()}") or None


def credentials_for(service: str) -> Any:
    """Application default credentials, unless the service's endpoint has no TLS: a token never travels in clear."""
    if (endpoint_override(service) or "").lower().startswith("http://"):
        from google.auth.credentials import AnonymousCredentials

        return AnonymousCredentials()
    return default_credentials()


def client_arguments(service: str, endpoint: str | None = None) -> dict[str, Any]:
    """Keyword arguments for any generated client. `endpoint` is for services with regional hosts."""
    endpoint = endpoint_override(service) or endpoint
    return {
        "credentials": credentials_for(service),
        "transport": "rest",
        "client_options": {"api_endpoint": endpoint} if endpoint else None,
    }


@cache
def default_credentials() -> Any:
    import google.auth
    from google.auth import exceptions

    if not (_has_credentials_file() or _may_have_metadata_server()):
        # google.auth takes up to 12 s to give up on a metadata server.
        raise UnavailableError(f"There are no Google Cloud credentials on this machine. {LOGIN}")
    logging.getLogger("google.auth").setLevel(logging.ERROR)
    try:
        return google.auth.default(scopes=_SCOPES)[0]
    except exceptions.GoogleAuthError as error:
        raise UnavailableError(
            f"There are no usable Google Cloud credentials: {_first_sentence(error)} {LOGIN}"
        ) from None


def access_token() -> str:
    """A token that is valid now, for services that are reached without a Google client: a registry, a cluster."""
    from google.auth import exceptions
    from google.auth.transport.requests import Request

    credentials = default_credentials()
    try:
        if not credentials.valid:
            with_retries(lambda: credentials.refresh(Request()), transient=is_token_outage, timeout_s=_TOKEN_TIMEOUT_S)
    except exceptions.GoogleAuthError as error:
        if is_token_outage(error):
            raise UnavailableError("Google's token service cannot be reached. Check the network.") from None
        raise refused_credentials(error) from None
    return str(credentials.token)


def is_token_outage(error: BaseException) -> bool:
    """Whether the token service or the metadata server is away, which says nothing about the credentials."""
    from google.auth.exceptions import GoogleAuthError, TransportError

    # A metadata server's trouble comes wrapped. Where it answered with a refusal, the response is a second argument.
    wrapped = isinstance(error.__cause__, TransportError) and len(error.__cause__.args) == 1
    return isinstance(error, GoogleAuthError) and (isinstance(error, TransportError) or error.retryable or wrapped)


def refused_credentials(error: BaseException) -> UnavailableError:
    return UnavailableError(f"The Google Cloud credentials did not work: {_first_sentence(error)} {LOGIN}")


def _first_sentence(error: BaseException) -> str:
    text = str(error.args[0]) if error.args else type(error).__name__
    return text.partition(". ")[0].rstrip(".") + "."


def _has_credentials_file() -> bool:
    if os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
        return True
    folder = os.environ.get("CLOUDSDK_CONFIG") or Path.home() / ".config" / "gcloud"
    return Path(folder, "application_default_credentials.json").is_file()


def _may_have_metadata_server() -> bool:
    if os.environ.get("NO_GCE_CHECK", "").lower() == "true":
        return False
    if any(name in os.environ for name in _SIGNS_OF_A_CLOUD):
        return True
    try:
        return Path("/sys/class/dmi/id/product_name").read_text().startswith("Google")
    except OSError:
        return False
