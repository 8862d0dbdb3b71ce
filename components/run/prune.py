"""Removing old runs' logs, outputs and checkpoints."""

import json
import posixpath
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

from components.core.blobs.base import Blobs, DamagedError, absolute
from components.core.text import Warn
from components.gate.index import parse_time
from components.store.campaign import LEDGERS, Suite
from components.store.ledger import RUN_ID, Ledger
from components.store.run import PIPELINE_LOG, PRUNED, Pruned, Run

_BULK = ("output", "checkpoints", PIPELINE_LOG)
_RUN_FOLDER = re.compile(rf"{Run.folder}/{RUN_ID.pattern}")
_RUN_PART = re.compile(rf"{_RUN_FOLDER.pattern}(?:/[^/]+)?")
_CHECKPOINT_DIR = re.compile(rb'"checkpoint_dir": ?("(?:[^"\\]|\\.)*")')


class Removal(NamedTuple):
    run_id: str
    parts: list[str]  # Inside its folder.
    bytes: int


def prune(blobs: Blobs, before: float, warn: Warn, *, dry_run: bool) -> Iterator[Removal]:
    """What ended before that time. Each is yielded when it is done. A later call finishes one that was cut short."""
    old, in_use = [], _InUse(blobs)
    for kind in LEDGERS:
        for ledger in (kind(blobs, each) for each in blobs.children(kind.folder) if RUN_ID.fullmatch(each)):
            try:
                if (pruned := ledger.read(PRUNED, Pruned)) and pruned.is_complete:
                    continue
                if ledger.is_closed() and (_ended_at(ledger) or before) < before:
                    old.append(ledger)
                else:
                    in_use.add(ledger)
            except DamagedError as error:
                warn(f"{error} So {ledger.noun} {ledger.id} was left as it is.")
    named = cache(partial(_checkpoint_folders, blobs))
    for ledger in old:
        parts = [part for part in _bulk_of(ledger) if not {ledger.name(), ledger.name(part)} & named()]
        if parts and not in_use.includes(ledger):
            size = sum(blobs.size(ledger.name(part)) for part in parts)
            if not dry_run:
                _remove(ledger, parts)
            yield Removal(ledger.id, parts, size)


def _checkpoint_folders(blobs: Blobs) -> set[str]:
    """The parts of runs that hold the `checkpoint_dir` of any run or stored schedule, however old."""
    names = [f"{Run.folder}/{each}/spec.json" for each in blobs.children(Run.folder)]
    names += (f"specs/{each}" for each in blobs.children("specs"))
    written = {each for name in names for each in _CHECKPOINT_DIR.findall(blobs.read(name) or b"")}
    folders = [posixpath.normpath(text) for each in map(json.loads, written) for text in (each, absolute(each))]
    return {part for folder in folders for part in _RUN_PART.findall(folder)}


def _ended_at(ledger: Ledger) -> float | None:
    """None without a result. An experiment's has no time, so it goes by its latest start."""
    if isinstance(ledger, Run | Suite):
        with suppress(ValueError):
            return parse_time(result.ended_at).timestamp() if (result := ledger.result()) else None
        return None
    return ledger.opening.at if ledger.exists() else None


def _bulk_of(ledger: Ledger) -> list[str]:
    blobs = ledger.blobs
    present = blobs.children(ledger.name())
    logs = [f"attempts/{number}/logs" for number in blobs.children(ledger.name("attempts")) if number.isdecimal()]
    return [part for part in _BULK if part in present] + [part for part in logs if blobs.children(ledger.name(part))]


def _remove(ledger: Ledger, parts: list[str]) -> None:
    def mark(*, is_complete: bool) -> None:
        if isinstance(ledger, Run):  # An experiment may be resumed, and then has a new log.
            pruned = Pruned(at=time.time(), is_complete=is_complete)
            ledger.blobs.write(ledger.name(PRUNED), pruned.model_dump_json().encode())

    mark(is_complete=False)
    for part in parts:
        ledger.blobs.remove(ledger.name(part))
    mark(is_complete=True)


class _InUse:
    """The runs that are part of something under way, and those whose folders a recent spec names."""

    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._read: set[str] = set()
        self._named: set[str] = set()

    def add(self, ledger: Ledger) -> None:
        if ledger.name() not in self._read and (spec := self._blobs.read(ledger.name("spec.json"))):
            plan = None if isinstance(ledger, Run) else self._blobs.read(ledger.name("plan.json"))
            self._named.update(_RUN_FOLDER.findall((spec + (plan or b"")).decode(errors="replace")))
            self._read.add(ledger.name())

    def includes(self, ledger: Ledger) -> bool:
        """It looks anew each time, since pruning may take hours."""
        live = [each for kind in LEDGERS for each in kind.unfinished(self._blobs)]
        for each in live:
            self.add(each)
        parents = {each.id for each in live if not isinstance(each, Run)}
        return ledger.name() in self._named or not parents.isdisjoint([ledger.id, ledger.id.rpartition("-")[0]])
