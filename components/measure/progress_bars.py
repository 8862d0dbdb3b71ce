"""Steps from the progress bars of tqdm and Keras. Both round or smooth their own figures, so arrival times them.

A bar starts each drawing with a carriage return, which ends the line before it. So a drawing was made at the time of
the line before its own.
"""

import math
import re
from dataclasses import dataclass
from enum import IntEnum

from components.measure.numbers import named_loss
from components.measure.samples import Activity, Drawing
from trainer.records import Record

CURSOR_UP = "\x1b[A"

_COUNT = r"\d{1,12}(?:\.\d{1,3})?[kMG]?"
_ELAPSED = r"\[\d[\d:]{4,12}"
_TQDM = re.compile(
    r"(?P<count>[0-9](?<![\w.].)\d{0,11}+(?:\.\d{1,3})?[kMG]?)"  # A search is faster if a digit comes first.
    rf"(?:/(?P<total>{_COUNT}|\?) {_ELAPSED}<|[^\W\d]{{0,16}} {_ELAPSED},)"
    r"(?P<figures>(?:[^\[\]]++|\[[^\[\]]*+\])*+)\]"
)
# What tqdm-loggable, which Levanter uses, writes in place of a bar where there is no terminal.
_LOGGED_TQDM = re.compile(
    rf"Progress on:(?P<name>.{{0,200}}?) "
    rf"(?P<count>{_COUNT}|-)[^\W\d]*/(?P<total>{_COUNT}|-)[^\W\d]* rate:(?P<figures>.*)"
)
_PERCENT = re.compile(r"\d{1,3}%(?:\|.*)?\s*$")
_BYTES = re.compile(r"B/s|s/i?B\b")
_KERAS = re.compile(
    r"(?<![\w.])(?P<count>\d{1,12})/(?P<total>\d{1,12}|Unknown) (?:(?P<each_epoch>- )|━+ |\[[=>.]+\] - )?"
    r"(?:ETA: [\d:]+s?|[\d:]+s?(?: -)? \d+[mu]?s/\w+)(?P<figures>(?: - [\w/]+: (?:[-+\d.e]+|nan|-?inf))*+)"
)
_EPOCH = re.compile(r"Epoch (\d{1,9})/\d+\s*$")
_EVALUATION = re.compile(r"\b(eval|val\b|valid|test|predict)")
_PREPARATION = re.compile(r"\b((down)?loading|tokenizing|preprocessing|generating|fetching|caching|map)\b")
_LETTERS = re.compile(r"[^\W\d_]+")
_SCALES = {"k": 1e3, "M": 1e6, "G": 1e9}
# A bar inside another counts the steps unless it has taken less than this share of the outer one's time.
_INNER_SHARE = 0.25


class _Kind(IntEnum):
    OTHER_WORK = 0
    UNKNOWN = 1
    TRAINING = 2  # By its name, its total or a loss.
    EPOCHS = 3  # Keras itself says so.


@dataclass(slots=True)
class _Bar:
    """Over all its rounds."""

    name: str
    kind: _Kind
    depth: int = 0
    seconds: float = 0.0
    next_base: int = 0
    rounds: int = 0
    steps: int = 0

    def beats(self, other: "_Bar") -> bool:
        if self.kind != other.kind:
            return self.kind > other.kind
        if self.interrupts(other) or other.interrupts(self):
            return self.depth < other.depth
        return self.seconds > other.seconds * _INNER_SHARE ** max(-1, min(1, self.depth - other.depth))

    def interrupts(self, outer: "_Bar") -> bool:
        """Batches come in every step of a bar of epochs. A bar that comes in only a few is an evaluation's."""
        return self.depth > outer.depth and outer.steps > 2 * self.rounds


@dataclass(slots=True)
class _Round:
    """One pass of a bar towards its total."""

    bar: _Bar
    base: int  # The steps of the rounds before.
    total: int
    count: int
    at: float


class _Bars:
    def __init__(self) -> None:
        self._bars: dict[str, _Bar] = {}
        self._rounds: dict[tuple[int, int], _Round] = {}  # Those on the screen, by depth and total.
        self._leader: _Bar | None = None

    def _begin(self, bar: _Bar, total: int, count: int, at: float) -> _Round:
        bar = self._bars.setdefault(bar.name, bar)
        bar.rounds += 1
        begun = self._rounds[bar.depth, total] = _Round(bar, bar.next_base, total, count, at)
        return begun

    def _advance(self, shown: _Round, count: int, at: float, loss: float | None, rest: str) -> Drawing:
        bar, steps, seconds = shown.bar, count - shown.count, max(at - shown.at, 0.0)
        shown.count, shown.at = count, at
        # A bar that is erased at its end never shows its last steps.
        bar.next_base = shown.base + max(count, shown.total)
        bar.steps += steps
        bar.seconds += seconds if seconds == seconds else 0.0
        if loss is not None and bar.kind is _Kind.UNKNOWN:
            bar.kind = _Kind.TRAINING
        if self._leader is None or (bar is not self._leader and bar.beats(self._leader)):
            self._leader = bar
        return Drawing(
            t=at,
            step=shown.base + count,
            seconds=seconds / steps if steps else math.nan,
            loss=loss,
            counter=bar.name,
            leads=bar is self._leader,
            is_training=bar.kind >= _Kind.TRAINING,
            is_full=count == shown.total,
            rest=rest,
        )


class TqdmBars(_Bars):
    def __init__(self, steps: int | None) -> None:
        super().__init__()
        self._steps = steps

    def read(self, text: str, time: float, begun_at: float) -> Record | None:
        if "Progress on:" in text and (found := _LOGGED_TQDM.search(text)):
            name, at = found["name"], time
        elif found := _TQDM.search(text):
            name, at = text[: found.start()], begun_at
        else:
            return None
        # A bar inside another is drawn on a row below it, and then moves the cursor back.
        depth, rest = text.count(CURSOR_UP, found.end()), text[found.end() :].replace(CURSOR_UP, "")
        count, total = _count(found["count"]), _count(found["total"])
        if "B" in text and _BYTES.search(found["figures"]):
            return Activity(t=at, rest=rest)
        shown = self._rounds.get((depth, total))
        if shown is None or count < shown.count or count == 0:
            # The first drawing comes before any step of its round.
            shown = self._begin(self._bar(name, depth, total), total, count, at)
            return Activity(t=at, rest=rest)
        loss = named_loss(text)
        if count == shown.count and loss is None:
            return Activity(t=at, rest=rest)
        if depth and shown.bar.kind is _Kind.UNKNOWN and self._leader and self._leader.depth < depth:
            shown.bar.kind = max(self._leader.kind, _Kind.UNKNOWN)
        # With the same count, only its figures are new.
        return self._advance(shown, count, shown.at if count == shown.count else at, loss, rest)

    def _bar(self, description: str, depth: int, total: int) -> _Bar:
        """Rounds belong to one bar if they have the same words, or no words and the same total."""
        words = " ".join(_LETTERS.findall(_PERCENT.sub("", description[-400:]).lower()))
        if _PREPARATION.search(words) and total != self._steps:  # Even of the training set.
            kind = _Kind.OTHER_WORK
        elif "train" in words or total == self._steps:
            kind = _Kind.TRAINING
        else:
            kind = _Kind.OTHER_WORK if _EVALUATION.search(words) else _Kind.UNKNOWN
        name = words or (f"{total} steps" if total else "no total")
        return _Bar(f"{name}, at depth {depth}" if depth else name, kind, depth)


class KerasBars(_Bars):
    """`fit` names each epoch, unless it has only one. `evaluate` and `predict` draw the same bar with no name."""

    def __init__(self) -> None:
        super().__init__()
        self._epoch: tuple[int, float] | None = None  # One that has been named, and not yet drawn.
        self._shown: _Round | None = None

    def read(self, text: str, time: float, begun_at: float) -> Record | None:
        if (found := _KERAS.search(text)) is None:
            if epoch := _EPOCH.search(text):
                self._epoch = int(epoch[1]), time
                return Activity(t=time)
            return None
        count, total, figures = _count(found["count"]), _count(found["total"]), found["figures"]
        at, rest, shown = time if found["each_epoch"] else begun_at, text[found.end() :].rstrip("\b "), self._shown
        if shown is None or self._epoch or shown.total not in (0, total) or 2 * count <= shown.count:
            shown = self._shown = self._begin_round(total, timed=bool(found["each_epoch"]))
        elif count < shown.count:  # Keras draws from several threads, so a drawing can be late.
            return Activity(t=at, rest=rest)
        return self._advance(shown, count, at, named_loss(figures), rest)

    def _begin_round(self, total: int, *, timed: bool) -> _Round:
        epoch, self._epoch = self._epoch, None
        if epoch is None:
            return self._begin(_Bar(f"bar {len(self._bars) + 1}", _Kind.UNKNOWN), total, 0, math.nan)
        bar = _Bar("epochs", _Kind.EPOCHS, next_base=max(0, epoch[0] - 1) * total)
        return self._begin(bar, total, 0, epoch[1] if timed else math.nan)


def bar_in(text: str) -> re.Match[str] | None:
    """A drawing of either library's bar, with the groups `count` and `total`."""
    if "/s" not in text and "s/" not in text:
        return None
    return _TQDM.search(text) or _KERAS.search(text) or _LOGGED_TQDM.search(text)


def _count(text: str | None) -> int:
    """0 where it is not known."""
    if text and text.isdecimal():
        return int(text)
    if not text or not text[0].isdigit():
        return 0
    return round(float(text[:-1]) * _SCALES[text[-1]] if text[-1] in _SCALES else float(text))
