"""Reading a container's log in pieces, with no line repeated.

The API can start a log only at a whole second, so each read begins a little early and skips to the last line read.
That line is known by its time, not its position, since the kubelet serves only what came after the last rotation.
"""

import json
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

from components.core.clients.kubernetes.api import Api
from components.core.clients.kubernetes.objects import PODS, Object
from components.core.errors import ServiceError
from components.core.logs import MAX_LINE_BYTES, LogLine, LogUnreadableError
from components.spec.kubernetes import CONTAINER
from components.targets.kubernetes.pod_status import program_state

_STAMP = re.compile(rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d{1,9}))?(Z|[+-]\d\d:\d\d) ")
_STAMP_BYTES = 36
_NANO = 10**9
# Standard output and standard error are stamped separately, so a later line may have a slightly earlier time.
_DISORDER_NS = _NANO // 10
_BATCH_BYTES = 4 << 20
# A dead node's log never comes, and the other hosts must not wait long for it.
_REQUEST_TIMEOUTS_S = (10, 10)  # To connect, and to read.
_TIMEOUT_S = 3.0


class PodCursor(NamedTuple):
    """After the line that is number `repeats` of those with the time `stamp`. As JSON, it is the cursor."""

    pod: str
    created: str
    stamp: int = 0  # Nanoseconds.
    repeats: int = 0


def read_pod_log(api: Api, pod: Object, cursor: str, kept: Iterable[bytes] | None = None) -> tuple[list[LogLine], str]:
    """`kept` is the end of the log of a pod that is gone."""
    metadata, state = pod["metadata"], program_state(pod)
    start = PodCursor(metadata["name"], metadata["creationTimestamp"])
    position = PodCursor(*json.loads(cursor)) if cursor else start
    if position.pod != start.pod:
        if position.created > start.created:
            return [], cursor  # The cursor comes from a process that has already seen this pod's successor.
        position = start
    if not state.keys() & {"running", "terminated"}:
        return [], cursor
    query = {"container": CONTAINER, "timestamps": "true"}
    if position.stamp:
        since = datetime.fromtimestamp((position.stamp - _DISORDER_NS) // _NANO, UTC)
        query["sinceTime"] = f"{since:%Y-%m-%dT%H:%M:%SZ}"
    path = f"{PODS.path(metadata['namespace'], start.pod)}/log"

    def once() -> tuple[list[LogLine], PodCursor]:
        if kept is not None:
            return lines_after(position, kept)
        with api.open("GET", path, None, query, _REQUEST_TIMEOUTS_S) as response:
            return lines_after(position, split_lines(response.stream(1 << 16), complete="terminated" in state))

    try:
        lines, reached = api.caller.call(once, timeout_s=_TIMEOUT_S)
    except ServiceError as error:
        if error.status in (400, 404):
            return [], cursor
        if error.transient:
            raise LogUnreadableError(f"The log of pod {start.pod} cannot be read just now. {error}") from None
        raise
    return lines, json.dumps(reached) if lines else cursor


def split_lines(chunks: Iterable[bytes], *, complete: bool) -> Iterator[bytes]:
    """Text after the last line end is a line only if the log is `complete`."""
    most = _STAMP_BYTES + MAX_LINE_BYTES
    rest = b""
    for chunk in chunks:
        *whole, rest = (rest + chunk).split(b"\n")
        yield from (line[:most] for line in whole)
        rest = rest[:most]
    if rest and complete:
        yield rest


def lines_after(position: PodCursor, raw_lines: Iterable[bytes]) -> tuple[list[LogLine], PodCursor]:
    """Up to a few megabytes of the lines that follow `position`, and the position after them."""
    taken: list[tuple[int, bytes]] = []
    size, to_skip = 0, position.repeats
    passed: dict[int, int] = {}  # How many lines have had each time.
    for raw in raw_lines:
        if not (match := _STAMP.match(raw)):
            continue  # The kubelet's own complaint, such as that the container is gone.
        stamp = _second(match[1], match[3]) * _NANO + int((match[2] or b"").ljust(9, b"0"))
        passed[stamp] = passed.get(stamp, 0) + 1
        if to_skip and stamp == position.stamp:
            # All before this line has been read. If the line never comes, the log was rotated, and times decide.
            to_skip, taken, size = to_skip - 1, [], 0
        elif not to_skip or stamp > position.stamp:
            taken.append((stamp, raw[match.end() :][:MAX_LINE_BYTES]))
            size += len(raw)
            if size > _BATCH_BYTES:
                break
    if not taken:
        return [], position
    lines = [LogLine(stamp / _NANO, text.decode(errors="replace").removesuffix("\r")) for stamp, text in taken]
    return lines, position._replace(stamp=taken[-1][0], repeats=passed[taken[-1][0]])


@lru_cache(maxsize=64)
def _second(moment: bytes, zone: bytes) -> int:
    return int(datetime.fromisoformat((moment + zone).decode()).timestamp())
