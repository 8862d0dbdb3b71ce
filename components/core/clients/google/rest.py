"""Plain HTTP, for services of which meshmark needs a method or two, and whose clients take seconds to import."""

from functools import cached_property
from typing import Any

from components.core.clients.google.auth import credentials_for, endpoint_override
from components.core.clients.google.calls import Service

_TIMEOUT_S = 60


class RestClient:
    def __init__(self, service: Service) -> None:
        self._service = service

    def send(
        self, doing: str, path: str, body: dict[str, Any] | None = None, *, timeout_s: float = 0
    ) -> dict[str, Any]:
        """A POST if there is a body, and otherwise a GET. `doing` is as for `Service.call`."""
        from google.api_core.exceptions import from_http_response

        name = self._service.name
        url = f"{(endpoint_override(name) or f'https://{name}.googleapis.com').rstrip('/')}/{path}"

        def once() -> dict[str, Any]:
            reply = self._session.request("GET" if body is None else "POST", url, json=body, timeout=_TIMEOUT_S)
            if reply.status_code >= 400:
                raise from_http_response(reply)
            return dict(reply.json())

        return self._service.call(doing, once, timeout_s=timeout_s)

    @cached_property
    def _session(self) -> Any:
        from google.auth.transport.requests import AuthorizedSession

        return AuthorizedSession(credentials_for(self._service.name))
