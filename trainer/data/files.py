"""Finding the data's files, and reading any part of one without reading the rest."""

import glob
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trainer.config import TrainerError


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
        if start >= end:
            return b""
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
            # `**` matches a folder and also its files.
            found = sorted(set(find(pattern)), key=lambda file: file.location)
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
