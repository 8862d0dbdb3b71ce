"""A loopback HTTP server for a stand-in to answer from."""

import json
import threading
import traceback
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@dataclass
class Request:
    method: str
    path: str  # Still percent-encoded.
    query: list[tuple[str, str]]
    headers: Message
    body: bytes


@dataclass
class Response:
    status: int = 200
    body: object = b""  # Bytes, or anything else as JSON.
    headers: dict[str, str] = field(default_factory=dict)


class _Server(ThreadingHTTPServer):
    request_queue_size = 64  # Clients connect all at once, and each that overflows the default of 5 loses a second.


class StandIn:
    """Subclasses write `answer`, which runs for one request at a time. Use as a context manager.

    Leaving the context fails the test if a request broke the service's rules, even if the client swallowed the error.
    """

    def __init__(self):
        self.requests = []
        self.violations = []
        self.lock = threading.RLock()

    def answer(self, request):
        raise NotImplementedError

    def __enter__(self):
        self._server = _Server(("127.0.0.1", 0), _handler_for(self))
        self.address = f"127.0.0.1:{self._server.server_port}"
        self.url = f"http://{self.address}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        assert not self.violations, "\n".join(self.violations)

    def _serve(self, request):
        with self.lock:
            self.requests.append(request)
            try:
                return self.answer(request)
            except Exception:
                self.violations.append(traceback.format_exc())
                return Response(418, b"The stand-in crashed.")


def _handler_for(stand_in):
    class Handler(BaseHTTPRequestHandler):
        def serve(self):
            url = urlsplit(self.path)
            body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
            query = parse_qsl(url.query, keep_blank_values=True)
            response = stand_in._serve(Request(self.command, url.path, query, self.headers, body))
            data, headers = response.body, response.headers
            if not isinstance(data, bytes):
                data, headers = json.dumps(data).encode(), {"Content-Type": "application/json", **headers}
            self.send_response(response.status)
            for name, value in {"Content-Length": str(len(data)), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(data)

        do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = serve

        def log_message(self, *_):
            pass

    return Handler
