"""Temporary folders that do not pile up when their process is killed."""

import fcntl
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = "meshmark-scratch-"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """This process holds a lock on it, which the kernel releases however the process ends."""
    remove_abandoned_scratch()
    staged = Path(tempfile.mkdtemp(prefix=f".{_PREFIX}"))
    with _locked(staged, fcntl.LOCK_SH):
        folder = staged.rename(staged.with_name(staged.name[1:] + _mark(staged)))
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def remove_abandoned_scratch() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError), _locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
            if folder.name.endswith(_mark(folder)):
                shutil.rmtree(folder, ignore_errors=True)


def _mark(folder: Path) -> str:
    """It ends the name of a folder that was made here, and fits no other folder, not even a copy."""
    return "-" + hashlib.sha256(str(folder.stat().st_ino).encode()).hexdigest()[:8]


@contextmanager
def _locked(folder: Path, operation: int) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, operation)
        yield
    finally:
        os.close(descriptor)
