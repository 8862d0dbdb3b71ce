"""Where a process's threads are."""

from __future__ import annotations

import functools
import gc
import linecache
import os
import sys
import threading
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

INLINE = ("<genexpr>", "<listcomp>", "<dictcomp>", "<setcomp>")  # Their frames are part of a function.

_STANDARD = (os.path.dirname(os.__file__) + os.sep, "<frozen")
_OWN = os.path.dirname(__file__) + os.sep
_JAX = (f"{os.sep}jax{os.sep}_src{os.sep}", f"{os.sep}jaxlib{os.sep}", f"{os.sep}jax{os.sep}experimental{os.sep}")
_MAIN_FRAMES, _OTHER_FRAMES = 24, 6


@contextmanager
def _no_collection() -> Iterator[None]:
    """Python 3.11 makes a frame's object when it is asked for, which can start a collection. That lets the frame's own
    thread go on and free it, and the process then crashes or deadlocks.
    """
    if sys.version_info >= (3, 12) or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def current_frames() -> dict[int, FrameType]:
    with _no_collection():
        return sys._current_frames()


def frames_of(frame: FrameType | None) -> list[FrameType]:
    """The innermost first, without the observer's."""
    frames = []
    with _no_collection():
        while frame is not None:
            frames.append(frame)
            frame = frame.f_back
    return [each for each in frames if not each.f_code.co_filename.startswith(_OWN)]


@functools.cache
def is_jax(path: str) -> bool:
    return any(part in path for part in _JAX)


@functools.cache
def remoteness(path: str) -> int:
    """0 for the user's own code, 1 for a library's, and 2 for JAX's or Python's."""
    return 2 if is_jax(path) else 1 if "-packages" in path else 2 if path.startswith(_STANDARD) else 0


def distance(frame: FrameType) -> int:
    return remoteness(frame.f_code.co_filename)


def users_frame(frame: FrameType) -> FrameType:
    return min(frames_of(frame), key=distance)


def describe_frame(frame: FrameType, folders: int = 0) -> str:
    return describe_line(frame.f_code.co_name, frame.f_code.co_filename, frame.f_lineno, folders)


def describe_line(function: str, path: str, line: int, folders: int = 0) -> str:
    return f"{function[:60]} ({os.sep.join(path.split(os.sep)[-1 - folders :])[-70:]}:{line})".lstrip()


def line_key(path: str, line: int) -> str:
    """By which a line is known in another revision, in which it may have moved."""
    return f"{zlib.crc32(ascii(linecache.getline(path, line).strip() or line).encode()):08x}"


def sample(
    compiled_lines: Collection[tuple[str, int]], compiling_thread: int
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The main thread's place, and the stack of each thread that is not where another is, the main one first."""
    current, main = current_frames(), threading.main_thread()
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    stacks: dict[tuple[str, ...], str] = {}
    for ident in sorted(current, key=lambda ident: ident != main.ident):
        frames = frames_of(current[ident])[: _MAIN_FRAMES if ident == main.ident else _OTHER_FRAMES]
        if frames and ident != threading.get_ident():
            stacks.setdefault(tuple(describe_frame(each, 2) for each in frames), names.get(ident, str(ident))[:60])
    frame = current[main.ident or 0]
    if frame.f_code.co_filename == threading.__file__:  # It only waits for another.
        frame = current.get(compiling_thread, frame)
    # A library's function comes first, since the whole program may be installed, as MaxText is.
    named = dict.fromkeys([min(frames_of(frame), key=lambda each: distance(each) == 2), users_frame(frame)])
    place = {"place": ", called from ".join(map(describe_frame, named)), "is_in_jax": _is_in_jax(frame, compiled_lines)}
    return place, [{"name": name, "frames": frames} for frames, name in stacks.items()]


def _is_in_jax(frame: FrameType, compiled_lines: Collection[tuple[str, int]]) -> bool:
    """JAX's fastest calls leave no frame of their own, so the line that makes them has to tell."""
    frames = frames_of(frame)
    innermost = next((each for each in frames if is_jax(each.f_code.co_filename) or distance(each) < 2), frames[0])
    if is_jax(innermost.f_code.co_filename):
        return True
    line = (innermost.f_code.co_filename, innermost.f_lineno)
    return innermost is frames[0] and (line in compiled_lines or "block_until_ready" in linecache.getline(*line))
