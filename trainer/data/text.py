"""Text as people save it, read as plain text: UTF-8, with LF line ends and no blanks before them."""

import bisect
import codecs
import itertools
from array import array
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from trainer.data.files import File
from trainer.data.formats import Format

_BLANKS = b" \t"
_LOOK_AHEAD = 1024  # Characters within which a line must end for the blanks before it to count as trailing.
_BLOCK_BYTES = 16 << 10  # The index has one entry for each.
_BLOCKS_A_READ = 128
_READERS = 16


class Text:
    """A file, addressed by the places in its plain text."""

    def __init__(self, file: File, form: Format, block_sizes: list[int]) -> None:
        self._file, self._form = file, form
        self._starts = array("q", itertools.accumulate(block_sizes, initial=0))
        self.size = self._starts[-1]

    def read(self, start: int, end: int) -> bytes:
        first, after = bisect.bisect_right(self._starts, start) - 1, bisect.bisect_left(self._starts, end)
        places = (self._form.header + block * _BLOCK_BYTES for block in (first, after))
        text = b"".join(_plain_blocks(self._file, self._form, *places))
        return text[start - self._starts[first] : end - self._starts[first]]


def index_texts(files: list[File], format_of: Callable[[int], Format]) -> list[Text]:
    """Reads the files through once, and keeps 8 bytes of every block."""
    stride = _BLOCK_BYTES * _BLOCKS_A_READ

    def block_sizes(index: int, start: int) -> list[int]:
        return [len(block) for block in _plain_blocks(files[index], forms[index], start, start + stride)]

    readers = ThreadPoolExecutor(_READERS if any("://" in file.location for file in files) else 1)
    try:
        forms = list(readers.map(format_of, range(len(files))))
        reads = [
            [readers.submit(block_sizes, index, start) for start in range(forms[index].header, file.size, stride)]
            for index, file in enumerate(files)
        ]
        return [
            Text(file, form, [size for read in its_reads for size in read.result()])
            for file, form, its_reads in zip(files, forms, reads, strict=True)
        ]
    finally:
        readers.shutdown(cancel_futures=True)


def read_plain(file: File, form: Format, start: int, end: int) -> bytes:
    """The plain text of these bytes of the file. Neighbouring ranges join up into the plain text of both."""
    return b"".join(_plain_blocks(file, form, start, end))


def _plain_blocks(file: File, form: Format, start: int, end: int) -> list[bytes]:
    ahead = _LOOK_AHEAD * form.unit
    data, length = file.read(start, end + ahead), min(end, file.size) - start
    cuts = [*range(0, length, _BLOCK_BYTES), length]
    return [_plain(data[left:right], data[right : right + ahead], form) for left, right in itertools.pairwise(cuts)]


def _plain(data: bytes, following: bytes, form: Format) -> bytes:
    """What follows tells what the last bytes are. A character belongs to the piece in which it starts."""
    ends_the_file = len(following) < _LOOK_AHEAD * form.unit
    if form.encoding != "utf-8":
        decoder = codecs.getincrementaldecoder(form.encoding)("ignore")
        own, is_cut = decoder.decode(data), bool(decoder.getstate()[0])
        rest = decoder.decode(following)
        data, following = (own + rest[:is_cut]).encode(), rest[is_cut:].encode()
    after_blanks = following.lstrip(_BLANKS)[:1]
    if after_blanks in (b"\r", b"\n") or (ends_the_file and not after_blanks):
        data = data.removesuffix(b"\r" if following[:1] == b"\n" else b"").rstrip(_BLANKS)
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    codes = np.frombuffer(data, np.uint8)
    before_line_ends = codes[:-1][codes[1:] == ord("\n")].tobytes()
    if not any(blank in before_line_ends for blank in _BLANKS):  # Most blocks, which this reads ten times as fast.
        return data
    *lines, unfinished = data.split(b"\n")
    return b"\n".join([*(line.rstrip(_BLANKS) for line in lines), unfinished])
