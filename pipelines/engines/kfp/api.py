"""Calling a KFP server through its generated client: plain data both ways, and errors as a sentence and its fix.

kfp.Client is not used, since it sets no time limits, prints to standard output and waits 25 s on a wrong address.
"""

import json
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast

from components.connect.secrets import resolve_secret
from components.core.errors import (
    BadInputError,
    ConflictError,
    MeshmarkError,
    NotFoundError,
    ServiceError,
    UnavailableError,
)
from components.core.retry import Caller
from components.spec.model import Spec

PORT_FORWARD = "kubectl port-forward --namespace kubeflow service/ml-pipeline-ui 8080:80"
NO_ENDPOINT = (
    f"KFP's address is not known. Run `{PORT_FORWARD}` and give --endpoint http://localhost:8080, "
    "or set engine.endpoint."
)
# Where Kubeflow mounts a token in a notebook, as the kfp SDK expects it.
_TOKEN_FILE = "/var/run/secrets/kubeflow/pipelines/token"
_REQUEST_TIMEOUT_S = (5, 30)  # To connect, and to answer.
_FIRST_TIMEOUT_S, _TIMEOUT_S = 2.0, 20.0
_SERVICES = {
    "healthz": "HealthzServiceApi",
    "experiment": "ExperimentServiceApi",
    "run": "RunServiceApi",
    "recurring_run": "RecurringRunServiceApi",
}


def endpoint_of(spec: Spec) -> str | None:
    return spec.engine.endpoint or _address_in("KF_PIPELINES_ENDPOINT")


def console_of(spec: Spec) -> str | None:
    return _address_in("KF_PIPELINES_UI_ENDPOINT") or endpoint_of(spec)


def _address_in(variable: str) -> str | None:
    """Without any password or query, which the client would not use, and which links and messages would show."""
    if not (given := os.environ.get(variable, "").strip()):
        return None
    return re.sub(r"(?<=://)[^/]*@|[?#].*", "", given if "://" in given else f"https://{given}").rstrip("/")


class KfpApi:
    def __init__(self, spec: Spec) -> None:
        import kfp_server_api

        if (endpoint := endpoint_of(spec)) is None:
            raise BadInputError(NO_ENDPOINT)
        self._spec, self._endpoint = spec, endpoint
        self._caller = Caller(_TIMEOUT_S, first_timeout_s=_FIRST_TIMEOUT_S)
        settings = kfp_server_api.Configuration(host=endpoint)
        settings.retries = False  # It also keeps the token from following a redirect.
        settings.ssl_ca_cert = os.environ.get("SSL_CERT_FILE") or None
        self._client = kfp_server_api.ApiClient(settings)
        self._services = {key: getattr(kfp_server_api, name)(self._client) for key, name in _SERVICES.items()}
        self._token = spec.engine.token and resolve_secret(spec.engine.token, spec)

    def send(self, method: str, *arguments: Any, **options: Any) -> Any:
        """One try. `method` is the client's, such as run_service_get_run."""
        if token := self._bearer():
            self._client.set_default_header("Authorization", f"Bearer {token}")
        function = getattr(self._services[method.partition("_service_")[0]], method)
        try:
            reply = function(*arguments, **options, _preload_content=False, _request_timeout=_REQUEST_TIMEOUT_S)
        except AttributeError as error:  # The client trips over its own exception for a TLS error, which has no body.
            raise (error.__context__ or error) from None
        return json.loads(reply.data)

    def pages(self, method: str, key: str, **options: Any) -> Iterator[dict[str, Any]]:
        token = None
        while token != "":
            page = self.send(method, page_size=100, page_token=token, **options)
            yield from page.get(key) or ()
            token = page.get("next_page_token", "")

    def call(self, doing: str, request: Callable[[], Any]) -> Any:
        """Retries `request`, which uses `send`. `doing` completes "Cannot ...", as in "start the pipeline"."""
        return self._caller.call(request, lambda error: self._explain(doing, error))

    def _bearer(self) -> str | None:
        token = self._token
        file = Path(os.environ.get("KF_PIPELINES_SA_TOKEN_PATH") or _TOKEN_FILE)
        if token is None and file.is_file():
            token = file.read_text(errors="replace")  # Each time, since the kubelet replaces it.
        if token and not re.fullmatch(r"[!-~]+", token.strip()):
            raise BadInputError("The token for KFP has spaces or unusual characters. Give the bare token, and no more.")
        return token and token.strip()

    def _explain(self, doing: str, error: Any) -> Exception:
        from kfp_server_api import ApiException
        from urllib3.exceptions import HTTPError

        if isinstance(error, HTTPError):
            return ServiceError(
                f"Cannot {doing}: nothing answers at {self._endpoint} ({type(error).__name__}). "
                f"Check the address, or run `{PORT_FORWARD}`."
            )
        if not isinstance(error, ApiException):
            is_garbled = isinstance(error, json.JSONDecodeError | UnicodeDecodeError)
            return self._not_the_api(doing) if is_garbled else cast("Exception", error)
        status = error.status
        try:
            said = " ".join(json.loads(error.body)["message"].split())[:600].rstrip(".") + "."
        except (AttributeError, LookupError, TypeError, ValueError):
            if status in (200, 404, 405):
                return self._not_the_api(doing)
            said = " ".join(str(error.reason).split()) + "."
        start, namespace = f"Cannot {doing}: {said}", self._spec.engine.namespace
        if status == 401 or 300 <= status < 400 or (status == 403 and not self._bearer()):
            account = f"default-editor --namespace {namespace or 'PROFILE'} --audience pipelines.kubeflow.org"
            return UnavailableError(
                f"Cannot {doing}: KFP wants a valid token (HTTP {status}). "
                f"Run `export KFP_TOKEN=$(kubectl create token {account})`, and set engine.token=env:KFP_TOKEN."
            )
        if status == 403:
            return UnavailableError(f"{start} Set engine.namespace to your profile: `kubectl get profiles` lists them.")
        if status in (404, 409):
            return (NotFoundError if status == 404 else ConflictError)(start)
        if status == 0:
            return UnavailableError(
                f"{start} If its certificate is your own, point SSL_CERT_FILE at the authority's. "
                "A port-forward takes http://."
            )
        return ServiceError(f"{start} KFP answered HTTP {status}; meshmark needs KFP 2.16 or later.", status)

    def _not_the_api(self, doing: str) -> MeshmarkError:
        return UnavailableError(
            f"Cannot {doing}: {self._endpoint} does not answer as KFP's API does. "
            "Behind Kubeflow's gateway the address ends in /pipeline, and needs engine.token."
        )
