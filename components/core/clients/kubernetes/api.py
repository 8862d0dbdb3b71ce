"""Calls to a Kubernetes API server, with JSON as plain data.

The official client only reads kubeconfigs here. Importing it takes 0.44 s, more than a whole step, and a step in a pod
or on GKE needs none. Even urllib3 and ssl load only with a call.
"""

import hashlib
import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode, urlsplit

from components.core.clients.kubernetes.objects import Object
from components.core.errors import TRANSIENT_STATUSES, ServiceError, UnavailableError
from components.core.redaction.redactor import without_logins
from components.core.retry import Caller

if TYPE_CHECKING:
    import ssl

    import urllib3

THREADS = 16
_PAGE = 1000
_FIRST_TIMEOUT_S = 5.0


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    url: str
    origin: str  # How it was found, for messages.
    authorization: Callable[[], str | None]  # Asked before every call, so that it can renew a token.
    proxy: str | None = None
    authority: str | None = None  # The cluster's own certificate, as PEM. Without it, the system's are trusted.
    verify: bool = True
    server_name: str | None = None
    client_certificate: tuple[str, str] | None = None  # The paths of the certificate and its key.

    def open_pool(self) -> "urllib3.PoolManager":
        options: dict[str, Any] = {"maxsize": THREADS}
        if self.url.startswith("https:"):
            try:
                options |= {"ssl_context": self._tls(), "server_hostname": self.server_name}
            except OSError as error:
                raise UnavailableError(f"The certificates of {self.origin} cannot be used: {error}.") from None
        return pool_for(self.url, self.proxy, **options)

    def _tls(self) -> "ssl.SSLContext":
        import ssl

        context = ssl.create_default_context(cadata=self.authority)
        if self.authority:
            # Since Python 3.13 the default refuses an authority that lacks extensions which kubectl does not need.
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if not self.verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if self.client_certificate:
            context.load_cert_chain(*self.client_certificate)
        return context


def proxy_for(url: str) -> str | None:
    """The proxy that HTTPS_PROXY and NO_PROXY choose. Like kubectl, it never uses one for this machine."""
    import urllib.request

    address = urlsplit(url)
    if address.hostname in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(address.netloc):
        return None
    return urllib.request.getproxies().get(address.scheme)


def pool_for(url: str, proxy: str | None, **options: Any) -> "urllib3.PoolManager":
    import urllib3

    if not proxy:
        return urllib3.PoolManager(**options)
    try:
        return urllib3.ProxyManager(proxy if "://" in proxy else f"http://{proxy}", **options)
    except (urllib3.exceptions.HTTPError, ValueError):  # Its message would quote any login.
        raise UnavailableError(
            f"The proxy for {url} is not an http:// or https:// address. "
            f"Change {urlsplit(url).scheme.upper()}_PROXY, or list the cluster in NO_PROXY."
        ) from None


class Api:
    """Connects on first use. Threads may share it."""

    def __init__(self, find_endpoint: Callable[[], Endpoint]) -> None:
        self._find_endpoint = find_endpoint
        self._lock = threading.Lock()
        self._connection: tuple[Endpoint, urllib3.PoolManager] | None = None
        self.caller = Caller(first_timeout_s=_FIRST_TIMEOUT_S)

    def identity(self) -> tuple[str, str]:
        """An id, and a name for people. A cluster has one authority, whichever address it is reached by."""
        endpoint, _ = self._connect()
        mark = "".join((endpoint.authority or endpoint.url).split())
        return hashlib.sha256(mark.encode()).hexdigest()[:16], f"{without_logins(endpoint.url)} ({endpoint.origin})"

    def get(self, path: str) -> Object | None:
        """None if there is no such object."""
        return self._unless_missing("GET", path)

    def items(self, path: str, **query: str) -> Iterator[Object]:
        """Holds one page at a time. There are none if the server does not know the kind."""
        page = self._unless_missing("GET", path, limit=str(_PAGE), **query)
        while page:
            yield from page.get("items") or ()
            token = page["metadata"].get("continue")
            page = self._next_page(path, token, query) if token else None

    def _next_page(self, path: str, token: str, query: dict[str, str]) -> Object:
        try:
            return self.call("GET", path, limit=str(_PAGE), **query, **{"continue": token})
        except ServiceError as error:
            error.transient |= error.status == 410  # The list has expired, and a new one will do.
            raise

    def create(self, path: str, body: Object) -> Object | None:
        """None if the name is taken."""
        try:
            return self.call("POST", path, body, fieldValidation="Strict")
        except ServiceError as error:
            if error.status == 409:
                return None
            raise

    def patch(self, path: str, change: Object) -> None:
        """Merges a change into an object, if it is there."""
        self._unless_missing("PATCH", path, change)

    def delete(self, path: str, options: Object | None = None, **query: str) -> None:
        """Deletes an object or a collection, with all that it owns, if it is there."""
        self._unless_missing("DELETE", path, {"propagationPolicy": "Background", **(options or {})}, **query)

    def call(self, method: str, path: str, body: Object | None = None, /, **query: str) -> Object:
        def once() -> Object:
            with self.open(method, path, body, query) as response:
                try:
                    return dict(json.loads(response.read()))
                except (ValueError, TypeError):
                    raise ServiceError(
                        f"The reply to {path} is not a Kubernetes object. Check the address.", 200
                    ) from None

        return self.caller.call(once)

    @contextmanager
    def open(
        self,
        method: str,
        path: str,
        body: Object | None,
        query: dict[str, str],
        timeouts_s: tuple[float, float] = (10, 60),
        headers: dict[str, str] | None = None,
    ) -> Iterator["urllib3.BaseHTTPResponse"]:
        """One try, with the reply still to be read. The time limits are to connect and to read.

        Raises ServiceError for anything but success.
        """
        import ssl

        import urllib3

        timeout = urllib3.Timeout(connect=timeouts_s[0], read=timeouts_s[1])
        endpoint, pool = self._connect()
        headers = {
            "Accept": "application/json, */*",
            "Accept-Encoding": "gzip",
            "User-Agent": "meshmark",
            **({"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {}),
            **(headers or {}),
        }
        with self._lock:
            if authorization := endpoint.authorization():
                headers["Authorization"] = authorization
        url = f"{endpoint.url}{path}?{urlencode(query)}"
        response = None
        try:
            response = pool.request(
                method, url, json=body, headers=headers, timeout=timeout, retries=False, preload_content=False
            )
            if response.status >= 300:
                raise self._refusal(endpoint, response)
            self.caller.has_answered = True
            yield response
        except (urllib3.exceptions.HTTPError, ssl.SSLError) as error:
            raise ServiceError(
                f"Cannot reach Kubernetes at {endpoint.url} ({endpoint.origin}): {error}. "
                "Check that the cluster is up, and that this machine may reach and trusts that address.",
                transient="CERTIFICATE_VERIFY_FAILED" not in str(error),
            ) from None
        finally:
            if response is not None:
                response.close()  # Once it is read to its end, its connection is back in the pool and stays open.
                response.release_conn()

    def _refusal(self, endpoint: Endpoint, response: "urllib3.BaseHTTPResponse") -> ServiceError:
        text = response.read().decode(errors="replace")
        try:
            words = str(json.loads(text)["message"]).rstrip(".")
        except (ValueError, KeyError, TypeError):
            words = text.strip()[:300]
        status, fix = response.status, ""
        transient = status in TRANSIENT_STATUSES or (status == 409 and "has been modified" in words)
        if status == 401:
            # Credentials that worked have lapsed: look them up afresh, once.
            transient, self.caller.has_answered, self._connection = self.caller.has_answered, False, None
            fix = " Log in to the cluster again."
        else:
            self.caller.has_answered = True
        if status == 403:
            fix = " `meshmark check` lists the permissions that are missing."
        message = f"Kubernetes at {endpoint.url} ({endpoint.origin}) answered {status}: {words}.{fix}"
        return ServiceError(
            message, status, words=words, transient=transient, retry_after=response.headers.get("Retry-After", "")
        )

    def _unless_missing(self, method: str, path: str, body: Object | None = None, /, **query: str) -> Object | None:
        try:
            return self.call(method, path, body, **query)
        except ServiceError as error:
            if error.status == 404:
                return None
            raise

    def _connect(self) -> tuple[Endpoint, "urllib3.PoolManager"]:
        with self._lock:
            connection = self._connection
            if connection is None:
                endpoint = self._find_endpoint()
                connection = self._connection = endpoint, endpoint.open_pool()
            return connection
