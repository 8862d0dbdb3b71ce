"""Objects in Cloud Storage or S3, through fsspec."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import fsspec

from components.retry import TRANSIENT_STATUSES, with_retries
from components.store.blobs import StoreError

T = TypeVar("T")


def _is_transient(error: BaseException) -> bool:
    return isinstance(error, ConnectionError | TimeoutError) or getattr(error, "code", None) in TRANSIENT_STATUSES


class Bucket:
    def __init__(self, root: str) -> None:
        self._root = root
        try:
            # Other steps write here too, so a remembered listing would be stale.
            self._files, self._path = fsspec.url_to_fs(root, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise StoreError(f"Cannot open {root}: {error}. For s3://, install meshmark's s3 extra.") from error

    def uri(self, name: str = "") -> str:
        return f"{self._root}/{name}" if name else self._root

    def read(self, name: str) -> bytes | None:
        def call(path: str) -> bytes | None:
            with suppress(FileNotFoundError):
                return bytes(self._files.cat_file(path))
            return None

        return self._do("read", name, call)

    def create(self, name: str, data: bytes) -> bool:
        def call(path: str) -> bool:
            try:
                # gcsfs and s3fs send this as a precondition, so the service decides who was first.
                self._files.pipe_file(path, data, mode="create")
            except FileExistsError:
                # A retried request can be refused because its own first try got through.
                return bool(self._files.cat_file(path) == data)
            return True

        return self._do("write", name, call)

    def write(self, name: str, data: bytes) -> None:
        self._do("write", name, lambda path: self._files.pipe_file(path, data))

    def children(self, folder: str) -> list[str]:
        def call(path: str) -> list[str]:
            with suppress(FileNotFoundError):
                found = (entry.rstrip("/") for entry in self._files.ls(path, detail=False))
                return sorted({entry.rpartition("/")[2] for entry in found if entry != path})
            return []

        return self._do("list", folder, call)

    def remove(self, name: str) -> None:
        def call(path: str) -> None:
            with suppress(FileNotFoundError):
                self._files.rm(path, recursive=True)

        self._do("remove", name, call)

    def _do(self, verb: str, name: str, call: Callable[[str], T]) -> T:
        try:
            return with_retries(lambda: call(f"{self._path}/{name}".rstrip("/")), transient=_is_transient)
        except Exception as error:  # Each storage client has exception types of its own.
            raise StoreError(
                f"Cannot {verb} {self.uri(name)}: {error}. Check that the bucket exists and that you may use it."
            ) from error
