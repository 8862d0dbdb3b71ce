"""What pods print while they are being deleted. A pod's log goes with it, so it must be followed beforehand."""

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from components.core.clients.kubernetes.api import Api
from components.core.clients.kubernetes.objects import PODS, Object
from components.core.errors import MeshmarkError
from components.spec.kubernetes import CONTAINER
from components.targets.kubernetes.logs import split_lines

# Each takes a thread and a connection to the API server.
MOST_PODS = 128
# They overlap with what has been read already.
_EARLIER_LINES = 1000
_MOST_BYTES = 2 << 20
_REQUEST_TIMEOUTS_S = (10, 30)  # To connect, and to read.
# A dead node's log never begins or ends.
_TIMEOUT_S = 5.0


def follow_during(api: Api, pods: Mapping[int, Object], delete: Callable[[], None]) -> dict[int, list[bytes]]:
    """By host, the last lines of each pod's log, with their timestamps."""
    followers = {host: _Follower(api, pod) for host, pod in pods.items()}
    _wait([each.begun for each in followers.values()])
    delete()
    _wait([each.ended for each in followers.values()])
    return {host: list(each.lines) for host, each in followers.items()}


def _wait(events: list[threading.Event]) -> None:
    give_up_at = time.monotonic() + _TIMEOUT_S
    for event in events:
        event.wait(max(0.0, give_up_at - time.monotonic()))


class _Follower:
    def __init__(self, api: Api, pod: Object) -> None:
        self.lines: list[bytes] = []
        self.begun, self.ended = threading.Event(), threading.Event()
        path = f"{PODS.path(pod['metadata']['namespace'], pod['metadata']['name'])}/log"
        threading.Thread(target=self._follow, args=(api, path), daemon=True).start()

    def _follow(self, api: Api, path: str) -> None:
        query = {"container": CONTAINER, "timestamps": "true", "follow": "true"}
        query |= {"tailLines": str(_EARLIER_LINES), "limitBytes": str(_MOST_BYTES)}
        try:
            with suppress(MeshmarkError), api.open("GET", path, None, query, _REQUEST_TIMEOUTS_S) as response:
                self.begun.set()
                self.lines.extend(split_lines(response.stream(1 << 16), complete=True))
        finally:
            self.begun.set()
            self.ended.set()
