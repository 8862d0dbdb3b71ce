"""Hosts' logs in the store.

A log is a row of numbered, create-only chunks, and each holds the target's cursor after its last line. Any number of
steps may copy one log at once: whoever loses a chunk to another carries on from the winner's cursor, so no line is
stored twice or skipped.
"""

import itertools
import json
import math
from collections.abc import Callable, Iterator

from components.core.blobs.base import DamagedError
from components.core.logs import ENVIRONMENT_PREFIX, LogLine
from components.store.attempts import Attempt
from trainer.observer.host import MARK

_FORMAT = 1
_CHUNK_CHARACTERS = 1 << 20
_TAIL_CHUNKS = 3

Reader = Callable[[str], tuple[list[LogLine], str]]


def _folder(attempt: Attempt, host: int) -> str:
    return attempt.run.name(attempt.part(f"logs/{host}"))


def _chunk_name(attempt: Attempt, host: int, number: int) -> str:
    return f"{_folder(attempt, host)}/{number:06}.log"


def _read_chunk(attempt: Attempt, host: int, number: int) -> tuple[list[LogLine], str] | None:
    name = _chunk_name(attempt, host, number)
    if (data := attempt.run.blobs.read(name)) is None:
        return None
    try:
        header, *rows = data.decode().split("\n")[:-1]
        stamped = map(str.partition, rows, itertools.repeat(" "))
        # A large run has a million lines, and LogLine's own constructor would double the time that they take.
        lines = [tuple.__new__(LogLine, (float(stamp), text)) for stamp, _, text in stamped]
        return lines, json.loads(header)["cursor"]
    except (ValueError, KeyError, TypeError):
        uri = attempt.run.blobs.uri(name)
        raise DamagedError(f"{uri} is damaged. Remove it to read the log up to there.") from None


def stored_lines(attempt: Attempt, host: int) -> Iterator[LogLine]:
    """What the program printed."""
    return (line for line in whole_log(attempt, host) if not line.text.startswith((ENVIRONMENT_PREFIX, MARK)))


def whole_log(attempt: Attempt, host: int) -> Iterator[LogLine]:
    for number in itertools.count():
        if (chunk := _read_chunk(attempt, host, number)) is None:
            return
        yield from chunk[0]


def last_line_at(attempt: Attempt, host: int) -> float:
    """0 if no line is stored."""
    chunks = len(attempt.run.blobs.children(_folder(attempt, host)))
    lines, _ = (_read_chunk(attempt, host, chunks - 1) if chunks else None) or ([], "")
    return lines[-1].time if lines else 0.0


def _start_of_tail(attempt: Attempt, host: int) -> int:
    """The last chunks that hold lines of the program's. The observer writes on when the program has fallen silent."""
    chunks = len(attempt.run.blobs.children(_folder(attempt, host)))
    while chunks > _TAIL_CHUNKS and (chunk := _read_chunk(attempt, host, chunks - 1)):
        if not all(line.text.startswith(MARK) for line in chunk[0]):
            break
        chunks -= 1
    return max(0, chunks - _TAIL_CHUNKS)


class LogCopier:
    """Copies one host's log from the target to the store, and hands every line to `sink` once, in order."""

    def __init__(
        self, attempt: Attempt, host: int, read: Reader, sink: Callable[[LogLine], None], *, tail_only: bool = False
    ) -> None:
        self._attempt, self._host, self._read, self._sink = attempt, host, read, sink
        self._next_chunk = _start_of_tail(attempt, host) if tail_only else 0
        self._cursor = ""
        self._stored = self._delivered = 0  # Numbers of lines.
        self._unsaved: list[LogLine] = []
        self._unsaved_size = 0
        self.catch_up()

    def catch_up(self) -> None:
        """Takes in what others have stored, and goes on from there."""
        while (chunk := _read_chunk(self._attempt, self._host, self._next_chunk)) is not None:
            self._deliver(chunk[0], first=self._stored)
            self._mark_stored(*chunk)

    def pull(self, until: float = math.inf) -> bool:
        """Reads from the target once, and says whether it may have more lines that were written by `until`."""
        lines, self._cursor = self._read(self._cursor)
        self._deliver(lines, first=self._stored + len(self._unsaved))
        self._unsaved += lines
        self._unsaved_size += sum(len(line.text) + 20 for line in lines)
        if self._unsaved_size > _CHUNK_CHARACTERS:
            self._offer()
        return bool(lines) and lines[-1].time <= until

    def save(self) -> None:
        """Stores all that has been pulled. What went with a chunk that another step won is read again."""
        pulled = self._delivered
        while self._stored < pulled:
            if self._stored + len(self._unsaved) < pulled and self.pull():
                continue
            if not self._unsaved:
                return  # The target no longer has it.
            self._offer()

    def _offer(self) -> None:
        rows = [json.dumps({"format": _FORMAT, "cursor": self._cursor})]
        rows += (f"{line.time:.6f} {line.text}".replace("\n", "\r") for line in self._unsaved)
        name = _chunk_name(self._attempt, self._host, self._next_chunk)
        if self._attempt.run.blobs.create(name, "\n".join([*rows, ""]).encode(errors="replace")):
            self._mark_stored(self._unsaved, self._cursor)
        else:
            self.catch_up()

    def _mark_stored(self, lines: list[LogLine], cursor: str) -> None:
        self._next_chunk += 1
        self._stored += len(lines)
        self._cursor, self._unsaved, self._unsaved_size = cursor, [], 0

    def _deliver(self, lines: list[LogLine], *, first: int) -> None:
        for line in lines[max(0, self._delivered - first) :]:
            self._sink(line)
        self._delivered = max(self._delivered, first + len(lines))
