"""Opening a results store, or any other place that holds objects."""

from pathlib import Path

from components.core.blobs.base import Blobs, absolute, is_remote
from components.core.blobs.bucket import Bucket
from components.core.blobs.folder import Folder


def open_blobs(location: str) -> Blobs:
    return Bucket(absolute(location)) if is_remote(location) else Folder(Path(absolute(location)))
