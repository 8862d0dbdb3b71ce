"""The step table: every step of every host, and why any of them is left out. It is stored as `steps.npz`, format 1."""

import io
import json
import math
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from components.core.blobs.base import DamagedError
from components.measure.series import Series
from components.store.run import Run

Column = NDArray[Any]

_FORMAT = 1
_FILE = "steps.npz"
_FIGURES = {"seconds": "step_time_s", "reported": "reported_s", "elapsed": "elapsed_s", "own": "own_s", "loss": "loss"}
_STORED_AS = {"step": "<i8", "at": "<f8", "left_out": "u1"} | dict.fromkeys(_FIGURES, "<f4")
ROW_KEYS = ("host", "attempt", "process", "step", "time", *_FIGURES.values(), "left_out")


class LeftOut(IntEnum):
    """Why a step counts toward no time. The numbers are stored."""

    NO = 0
    WARM_UP = 1
    RAMP_UP = 2  # The program says that its batch is still growing.
    PROFILED = 3  # Or it follows one that was, while the profile is written.
    REPEATED = 4  # A later process ran it again.
    OTHER_WORK = 5  # The count fell, and went on at another pace, as for an evaluation. It counts in the elapsed time.
    UNTIMED = 6  # No line before it gives its start, or it was only dispatched.


@dataclass(kw_only=True)
class Steps:
    """One process's rows, as columns. A row stands for all steps since the row before. NaN is a figure not known."""

    host: int
    attempt: int
    process: int  # On its host, over all attempts.
    step: Column
    at: Column  # Unix time at which it ended.
    seconds: Column  # Of one step, by whichever of the next two is believed.
    reported: Column  # By the program's own timer.
    elapsed: Column  # By the clock.
    own: Column  # See trainer.records.Step.
    loss: Column
    left_out: Column

    @property
    def counted(self) -> Column:
        return np.asarray(self.left_out == LeftOut.NO)

    def counts(self) -> Column:
        """How many steps each row stands for. After a fall, and at first, that is the usual number."""
        counts = np.diff(self.step, prepend=self.step[:1])
        counts[counts <= 0] = usual_gap(self.step[:4]) or 1
        return counts


@dataclass(frozen=True)
class StepTable:
    hosts: int = 0
    by_arrival: bool = False
    blocks: Sequence[Steps] = ()  # By host, and then in order of time. None is empty.

    @cached_property
    def by_host(self) -> list[list[Steps]]:
        found: list[list[Steps]] = [[] for _ in range(self.hosts)]
        for block in self.blocks:
            found[block.host].append(block)
        return found

    @cached_property
    def series(self) -> Series:
        """One value for each step and host: of a step that is there twice, the last that counts."""
        if not self.blocks:
            return Series(host_seconds=[()] * self.hosts)
        steps = self.blocks[0].step
        if any(not np.array_equal(each.step, steps) for each in self.blocks) or (np.diff(steps) <= 0).any():
            steps = np.unique(np.concatenate([each.step for each in self.blocks]))

        def rows(name: str) -> list[Column]:
            return [_by_step(steps, blocks, name) for blocks in self.by_host]

        left_out = np.nan_to_num(reduce(np.fmax, rows("left_out"))) > 0
        seconds = rows("seconds")
        timed = [row for row, blocks in zip(seconds, self.by_host, strict=True) if blocks]
        # The latest of several arrivals would measure their jitter, so there one host speaks for all.
        slowest = max(timed, key=lambda row: median(row[~left_out]) or 0) if self.by_arrival else reduce(np.fmax, timed)
        has_own = not np.isnan(self.blocks[0].own).all()
        return Series(
            steps=_plain(steps),
            left_out=_plain(left_out),
            loss=_plain(reduce(lambda first, other: np.where(np.isnan(first), other, first), rows("loss"))),
            seconds=_plain(slowest),
            host_seconds=list(map(_plain, seconds)),
            own_seconds=list(map(_plain, rows("own"))) if has_own else [],
        )

    def rows(self) -> Iterator[dict[str, Any]]:
        reasons = [None if each is LeftOut.NO else each.name.lower().replace("_", "-") for each in LeftOut]
        for each in self.blocks:
            columns = (getattr(each, name) for name in ("step", "at", "left_out", *_FIGURES))
            for step, at, reason, *figures in zip(*map(_plain, columns), strict=True):
                known = (float(f"{figure:.7g}") if math.isfinite(figure) else None for figure in figures)
                values = (each.host, each.attempt, each.process, step, round(at, 6), *known, reasons[reason])
                yield dict(zip(ROW_KEYS, values, strict=True))


def store_table(run: Run, table: StepTable) -> None:
    blocks = [[each.host, each.attempt, each.process, len(each.step)] for each in table.blocks]
    about = {"format": _FORMAT, "hosts": table.hosts, "by_arrival": table.by_arrival, "blocks": blocks}
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive, np.errstate(over="ignore"):
        archive.writestr("about.json", json.dumps(about))
        for name, kind in _STORED_AS.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, np.concatenate([getattr(each, name) for each in table.blocks], dtype=kind))
    run.blobs.write(run.name(_FILE), data.getvalue())


def stored_table(run: Run) -> StepTable | None:
    """None for a run with no steps, or from a release that stored none."""
    if (data := run.blobs.read(run.name(_FILE))) is None:
        return None
    try:
        with np.load(io.BytesIO(data)) as archive:
            about = json.loads(archive["about.json"])
            if about["format"] != _FORMAT:
                raise ValueError(f"its format is {about['format']}")
            ends = np.cumsum([length for *_, length in about["blocks"]])
            columns = {name: np.split(archive[name], ends) for name in _STORED_AS}
        blocks = [
            Steps(host=host, attempt=attempt, process=process, **{name: parts[at] for name, parts in columns.items()})
            for at, (host, attempt, process, _) in enumerate(about["blocks"])
        ]
        return StepTable(about["hosts"], about["by_arrival"], blocks)
    except Exception as error:  # Each layer of the file has errors of its own.
        raise DamagedError(f"{run.uri(_FILE)} is damaged, or from a newer meshmark: {error}.") from None


def median(values: Column) -> float | None:
    """Of those that are known."""
    known = values[~np.isnan(values)]
    return float(np.median(known, overwrite_input=True)) if len(known) else None


def usual_gap(steps: Column) -> int:
    """0 if they never rise."""
    gaps = sorted(gap for gap in np.diff(steps).tolist() if gap > 0)
    return int(gaps[len(gaps) // 2]) if gaps else 0


def _by_step(steps: Column, blocks: Sequence[Steps], name: str) -> Column:
    if len(blocks) == 1 and np.array_equal(blocks[0].step, steps):
        return np.asarray(getattr(blocks[0], name))  # Shared, since a long run has millions.
    row = np.full(len(steps), np.nan)
    for are_last in (False, True):
        for each in blocks:
            chosen = np.isin(each.left_out, (LeftOut.REPEATED, LeftOut.OTHER_WORK)) != are_last
            row[np.searchsorted(steps, each.step[chosen])] = getattr(each, name)[chosen]
    return row


def _plain(column: Column) -> Sequence[Any]:
    """The same memory, read as Python's own numbers."""
    return memoryview(column)  # type: ignore[arg-type]
