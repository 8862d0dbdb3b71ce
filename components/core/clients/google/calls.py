"""Calling a Google service: transient errors are retried, and the rest become a sentence and its fix."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from components.core.clients.google.auth import SCOPE_FIX, is_token_outage, refused_credentials
from components.core.errors import (
    TRANSIENT_STATUSES,
    ConflictError,
    DeniedError,
    MeshmarkError,
    NotFoundError,
    ServiceError,
)
from components.core.retry import Caller

T = TypeVar("T")

# Pass as `**ONE_TRY` to a client's method, whose own retries and time limit would hide ours.
ONE_TRY: dict[str, Any] = {"retry": None, "timeout": 30.0}


@dataclass(frozen=True, kw_only=True)
class Service:
    name: str  # As in NAME.googleapis.com.
    title: str
    project: str
    role: str  # The role that its calls need.

    def call(self, doing: str, request: Callable[[], T], *, timeout_s: float = 0) -> T:
        """`doing` completes "Cannot ...", as in "start the build"."""
        return Caller(timeout_s).call(request, lambda error: self._explain(doing, error))

    def _explain(self, doing: str, error: Exception) -> Exception:
        import requests
        from google.api_core.exceptions import GoogleAPICallError
        from google.auth.exceptions import GoogleAuthError

        if isinstance(error, GoogleAuthError) and not is_transient(error):
            return refused_credentials(error)
        if isinstance(error, GoogleAuthError | requests.RequestException):
            problem = f"Cannot {doing}: {self.title} cannot be reached ({type(error).__name__}). Check the network."
            return ServiceError(problem, transient=is_transient(error))
        if not isinstance(error, GoogleAPICallError):
            return error
        status, said = int(error.code or 0), _service_text(error)
        start = f"Cannot {doing}: {said}"
        if status == 403 and not is_transient(error):
            return DeniedError(f"Cannot {doing}: {self._why_denied(said, str(error.details))}")
        if status == 401:
            return refused_credentials(Exception(said))
        if status == 404:
            return NotFoundError(f"{start} Check the name, cloud.project and cloud.region.")
        if status == 409:
            return ConflictError(start)
        if is_transient(error) or "quota" in said.lower():
            problem = f"{start} {self.title} is busy or out of quota (HTTP {status}). Try again later."
            return ServiceError(problem, status, transient=is_transient(error))
        return MeshmarkError(f"{start} {self.title} refused the request (HTTP {status}).")

    def _why_denied(self, said: str, details: str) -> str:
        if "requires a quota project" in said:  # It comes as SERVICE_DISABLED, for a project of Google's own.
            return (
                f"{self.title} needs a quota project with a person's credentials. "
                f"Run `gcloud auth application-default set-quota-project {self.project}`."
            )
        if "SERVICE_DISABLED" in details or "or it is disabled" in said:
            # The project that counts may be that of the credentials.
            named = re.search(r"in project (\S+) before", said)
            project = named[1] if named else self.project
            return (
                f"the {self.title} API is off in project {project}. "
                f"Run `gcloud services enable {self.name}.googleapis.com --project {project}`."
            )
        if "insufficient authentication scopes" in said:
            return f"{said} {SCOPE_FIX}"
        if "billing" in said.lower():
            return f"{said} Run `gcloud billing projects link {self.project} --billing-account ACCOUNT`."
        role = "roles/iam.serviceAccountUser" if "actas" in said.lower().replace(" ", "") else self.role
        return (
            f"{said} Run `gcloud projects add-iam-policy-binding {self.project} --member serviceAccount:EMAIL "
            f"--role {role}` for the account that runs meshmark (user:EMAIL for a person)."
        )


def is_transient(error: BaseException) -> bool:
    import requests

    lost = requests.ConnectionError | requests.Timeout | requests.exceptions.ChunkedEncodingError
    if isinstance(error, requests.exceptions.SSLError):
        return False
    status = getattr(error, "code", None)
    # Compute Engine answers 403, not 429, to too many requests.
    too_fast = status == 403 and "rateLimitExceeded" in str(getattr(error, "errors", ""))
    return isinstance(error, lost) or status in TRANSIENT_STATUSES or too_fast or is_token_outage(error)


def _service_text(error: Any) -> str:
    """The service's own message, without the method and URL that the client puts before it."""
    try:
        text = error.response.json()["error"]["message"]
    except (AttributeError, LookupError, TypeError, ValueError):
        text = error.message
    return " ".join(str(text).split())[:600].rstrip(".") + "."
