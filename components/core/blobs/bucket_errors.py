"""What the errors of gcsfs and s3fs mean, without importing either."""

import os

from components.core.clients.google.auth import SCOPE_FIX
from components.core.redaction.redactor import without_logins

_UNREACHABLE = {
    *("ClientConnectionError", "ClientPayloadError"),  # aiohttp's
    *("EndpointConnectionError", "ConnectTimeoutError", "HTTPClientError"),  # botocore's
    "ProxyError",  # What gcsfs makes of HTTP 502.
    "TransportError",  # google-auth's, while it renews the token.
}
_BAD_KEYS = ("InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken")
_S3_KEYS = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE; for steps, in engine.secrets."


def s3_code(error: BaseException) -> str | None:
    return _s3_answer(error).get("Error", {}).get("Code")


def status_of(error: BaseException) -> int | str | None:
    return getattr(error, "code", None) or _s3_answer(error).get("ResponseMetadata", {}).get("HTTPStatusCode")


def is_unreachable(error: BaseException) -> bool:
    return any(kind.__name__ in _UNREACHABLE for kind in type(error).__mro__)


def explain(error: BaseException, root: str) -> str:
    """The cause and the fix."""
    scheme, _, rest = root.partition("://")
    bucket = f"{scheme}://{rest.partition('/')[0]}"
    said = " ".join(without_logins(str(error)).split())[:400].rstrip(".")
    if is_unreachable(error):
        endpoint = without_logins(os.environ.get("AWS_ENDPOINT_URL") or "not set")
        setting = f"AWS_ENDPOINT_URL ({endpoint}) and " if scheme == "s3" else ""
        return f"the server cannot be reached. Check {setting}the network."
    if isinstance(error, FileNotFoundError):
        make = "meshmark make-bucket" if scheme == "s3" else "gcloud storage buckets create"
        return f"the bucket does not exist. Check its name, or run `{make} {bucket}`."
    if type(error).__name__ in ("NoCredentialsError", "PartialCredentialsError"):
        return f"there are no S3 credentials. {_S3_KEYS}"
    if s3_code(error) in _BAD_KEYS:
        return f"the server refused the S3 credentials ({s3_code(error)}). {_S3_KEYS}"
    if scheme == "s3" and isinstance(error, PermissionError):
        return f"{said}. The key must be allowed to list {bucket}, and to get, put and delete its objects."
    if scheme == "gs" and said.startswith("Forbidden"):
        why = str(error).partition("\n")[2].partition(". ")[0].rstrip(".") or "it is forbidden"
        if "scope" in why.lower():  # A GKE node's default scopes let it only read.
            return f"{why}. {SCOPE_FIX}"
        return (
            f"{why}. Run `gcloud storage buckets add-iam-policy-binding {bucket} --member serviceAccount:EMAIL "
            "--role roles/storage.objectUser` (user:EMAIL for a person)."
        )
    if scheme == "gs" and status_of(error) == 401:
        return f"{said}. Run `gcloud auth application-default login`."
    return f"{said}. Check that the bucket exists and that you may use it."


def _s3_answer(error: BaseException) -> dict[str, dict[str, str]]:
    answer = getattr(error.__cause__, "response", None)
    return answer if isinstance(answer, dict) else {}
