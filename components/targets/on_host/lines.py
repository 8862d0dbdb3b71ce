"""A program's output as lines with their times. The local target and Ray run this with the standard library alone."""

import re
import time

# A progress bar starts each drawing with a carriage return, and writes no newline until it is done.
_LINE_END = re.compile(rb"\r\n?|\n")


class Lines:
    def __init__(self, longest: int, observer_mark: str) -> None:
        self._longest, self._mark = longest, observer_mark.encode()
        self._partial = b""

    def feed(self, data: bytes) -> list[bytes]:
        """The lines that are now whole, each as `TIME TEXT` and a newline."""
        data = self._partial + data
        *lines, partial = _LINE_END.split(data)
        if self._mark in data:  # The observer writes each line in one piece, but maybe in the middle of another.
            begun = b""
            for at, line in enumerate(lines):
                own, mark, observed = line.partition(self._mark)
                lines[at], begun = (mark + observed, begun + own) if mark else (begun + own, b"")
            partial = begun + partial
        self._partial = partial[: self._longest + 1]
        stamp = b"%.6f " % time.time()
        return [stamp + line[: self._longest] + b"\n" for line in lines]

    def finish(self) -> list[bytes]:
        return self.feed(b"\n") if self._partial else []
