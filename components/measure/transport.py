"""Whether NCCL used the network that the hosts were started for.

NCCL_NET makes NCCL fail where it would fall back, but a program can change that variable. With NCCL_DEBUG=INFO, the
log then tells.
"""

import re
from collections.abc import Iterable, Iterator

from components.contracts.logs import LogLine
from components.spec.model import Spec
from components.targets.kubernetes.gpudirect import fabric_in_use

_SAID = "NCCL INFO Using network "
_NAME = re.compile(rf"{_SAID}(\w+)")


class TransportWatch:
    def __init__(self, spec: Spec) -> None:
        self._fabric = fabric_in_use(spec, spec.target.pods)
        self._others: dict[int, str] = {}

    def watching(self, host: int, lines: Iterable[LogLine]) -> Iterable[LogLine]:
        return self._watched(host, lines) if self._fabric else lines

    @property
    def fallback(self) -> str | None:
        """Why the run is invalid, once the lines have been read."""
        if not (self._others and self._fabric):
            return None
        host = min(self._others)
        return (
            f"NCCL on host {host} used the network {self._others[host]}, not GPUDirect-{self._fabric.name}. "
            "Keep the program from changing NCCL_NET, or set target.gpudirect.enabled=false to measure plain TCP."
        )

    @property
    def environment(self) -> dict[str, str]:
        return {"transport": self._others[min(self._others)].lower().replace("socket", "tcp")} if self._others else {}

    def _watched(self, host: int, lines: Iterable[LogLine]) -> Iterator[LogLine]:
        assert self._fabric
        for line in lines:
            if _SAID in line.text and (name := _NAME.search(line.text)) and not self._fabric.is_plugin(name[1]):
                self._others[host] = name[1]
            yield line
