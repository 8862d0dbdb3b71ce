"""Finding the data's files, and reading any part of one without reading the rest."""

import codecs
import glob
import io
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from trainer.config import TrainerError

_TEXT_MARKS = {
    codecs.BOM_UTF32_LE: ("utf-32-le", 4),
    codecs.BOM_UTF32_BE: ("utf-32-be", 4),
    codecs.BOM_UTF16_LE: ("utf-16-le", 2),
    codecs.BOM_UTF16_BE: ("utf-16-be", 2),
    codecs.BOM_UTF8: ("utf-8", 1),
}
_PACKED = {
    b"\x1f\x8b": "gzip",
    b"PK\x03\x04": "zip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\xfd7zXZ": "xz",
    b"BZh91AY": "bzip2",
    b"PAR1\x15": "Parquet",
    b"%PDF-": "PDF",
    b"version https://git-lfs": "Git LFS pointer",
}
_HEADER_BYTES = 4096


@dataclass(frozen=True)
class File:
    location: str
    size: int
    content: bytes | None = field(default=None, repr=False)

    @property
    def holds_tokens(self) -> bool:
        return self.location.lower().endswith((".npy", ".bin"))

    def read(self, start: int, end: int) -> bytes:
        end = min(end, self.size)
        if self.content is not None:
            return self.content[start:end]
        try:
            if "://" in self.location:
                filesystem, path = bucket_path(self.location)
                data: bytes = filesystem.cat_file(path, start=start, end=end)
            else:
                with Path(self.location).open("rb", buffering=0) as file:
                    data = os.pread(file.fileno(), end - start, start)
        except OSError as error:
            raise TrainerError(f"Cannot read {self.location}: {error.strerror or error}.") from None
        if len(data) != end - start:
            raise TrainerError(f"{self.location} has shrunk since the run began.")
        return data


@dataclass(frozen=True)
class Format:
    """After `header` bytes, a file is a row of units: text in `encoding`, or else tokens of `dtype`."""

    header: int = 0
    unit: int = 1
    encoding: str = "utf-8"
    dtype: str = "u1"


def bucket_path(uri: str) -> tuple[Any, str]:
    import fsspec

    filesystem, path = fsspec.core.url_to_fs(uri)
    return filesystem, path


def find_files(sources: tuple[str, ...]) -> list[File]:
    """In the order given, and by name within a folder or glob, so that every host finds the same row of files."""
    files: list[File] = []
    for source in sources:
        pattern = source.removeprefix("file://")
        find = _pydoc if source == "pydoc" else _in_bucket if "://" in pattern else _on_disk
        try:
            found = sorted(find(pattern), key=lambda file: file.location)
        except Exception as error:  # Each bucket's client has errors of its own.
            raise TrainerError(f"Cannot list {source} (workload.data): {error}") from None
        if not found:
            where = "" if "://" in pattern or Path(pattern).is_absolute() else f", looking from {Path.cwd()}"
            raise TrainerError(f"workload.data names {source}, but no file matches it{where}.")
        files += [file for file in found if file.size]
    if not files:
        raise TrainerError(f"Every file of workload.data is empty: {', '.join(sources)}.")
    if len({file.holds_tokens for file in files}) > 1:
        raise TrainerError("workload.data mixes text with files of tokens (.npy or .bin). Name one kind.")
    return files


def _pydoc(name: str) -> Iterator[File]:
    from pydoc_data.topics import topics

    text = "\n".join(dict.fromkeys(topics.values())).encode()
    yield File(name, len(text), text)


def _on_disk(pattern: str) -> Iterator[File]:
    pattern = os.path.expanduser(pattern)  # noqa: PTH111 - Path raises on an unknown user
    for match in [pattern] if Path(pattern).exists() else glob.glob(pattern, recursive=True):  # noqa: PTH207
        inside = glob.glob(f"{glob.escape(match)}/**", recursive=True) if Path(match).is_dir() else [match]  # noqa: PTH207
        yield from (File(str(path), path.stat().st_size) for path in map(Path, inside) if path.is_file())


def _in_bucket(uri: str) -> Iterator[File]:
    filesystem, path = bucket_path(uri)
    found = filesystem.glob(path, detail=True) if glob.has_magic(path) else filesystem.find(path, detail=True)
    for name in [name for name, facts in found.items() if facts["type"] == "directory" and "**" not in path]:
        found |= filesystem.find(name, detail=True)
    named = set(path.split("/"))
    for name, facts in found.items():
        if facts["type"] == "file" and not any(part[:1] == "." and part not in named for part in name.split("/")):
            yield File(f"{uri.partition('://')[0]}://{name}", facts["size"])


def sniff(file: File, vocab: int) -> Format:
    start = file.read(0, _HEADER_BYTES)
    if file.location.lower().endswith(".npy"):
        return _npy_format(file, start)
    if file.holds_tokens:
        unit = 2 if vocab <= 1 << 16 else 4
        if file.size % unit:
            raise TrainerError(f"{file.location} is not a whole number of {8 * unit}-bit tokens.")
        if unit == 2 and len(start) >= 256 and any(start) and not any(start[2::4] + start[3::4]):
            raise TrainerError(
                f"Every second token of {file.location} is 0, so it seems to hold 32-bit tokens. With a "
                "workload.model.vocab of at most 65,536, a .bin holds 16-bit ones. Save it so, or as .npy."
            )
        return Format(unit=unit, dtype=f"<u{unit}")
    for magic, kind in _PACKED.items():
        if start.startswith(magic):
            raise TrainerError(f"{file.location} is a {kind} file. workload.data takes plain text, .npy or .bin.")
    for mark, (encoding, unit) in _TEXT_MARKS.items():
        if start.startswith(mark):
            return Format(len(mark), unit, encoding)
    # UTF-16 without a mark: in Latin script, most characters have a zero byte, and always on the same side.
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 4 and min(even, odd) <= len(start) / 100:
        return Format(0, 2, "utf-16-be" if even > odd else "utf-16-le")
    return Format()


def plain_text(data: bytes, form: Format) -> bytes:
    """UTF-8 with LF line ends. A character that the ends of `data` cut in two is dropped."""
    if form.encoding != "utf-8":
        data = data.decode(form.encoding, errors="ignore").encode()
    return data.replace(b"\r\n", b"\n")


def as_plain_text(file: File, vocab: int) -> File:
    """A copy in memory if the text was saved in another way than `plain_text`, and otherwise the file itself."""
    form = sniff(file, vocab)
    if form == Format() and b"\r\n" not in file.read(0, _HEADER_BYTES):
        return file
    text = plain_text(file.read(form.header, file.size), form)
    return File(file.location, len(text), text)


def _npy_format(file: File, start: bytes) -> Format:
    stream = io.BytesIO(start)
    try:
        major, _ = np.lib.format.read_magic(stream)
        read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
        shape, fortran_order, dtype = read_header(stream)
    except Exception:  # NumPy's parser lets several kinds through.
        raise TrainerError(f"{file.location} is not a NumPy array file.") from None
    if dtype.kind not in "iu" or fortran_order:
        raise TrainerError(f"{file.location} must hold integers in C order, not {dtype}, or in Fortran order.")
    if stream.tell() + int(np.prod(shape)) * dtype.itemsize != file.size:
        raise TrainerError(f"{file.location} does not have the size that its header gives. Is it cut short?")
    return Format(stream.tell(), dtype.itemsize, dtype=dtype.str)
