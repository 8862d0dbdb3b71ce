"""Rows of tokens. A row depends only on the seed, the step and its place in the batch.

The files are one row of bytes, and a sequence is read from a random place in it and tokenised on the spot. So no text
is held in memory, any number of hosts read the same batch, and the step is the whole data position.
"""

import bisect
import itertools
from collections.abc import Callable
from enum import IntEnum
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from trainer.config import TrainerError, Training
from trainer.data.files import File, find_files
from trainer.data.formats import Format, sniff
from trainer.data.text import index_texts, read_plain

Tokens = NDArray[np.integer[Any]]

_HELD_OUT_SHARE = 20  # The last twentieth.
_LONGEST_WINDOW = 256  # Bytes for each token, beyond which a tokenizer is taken to find nothing in the text.
# Text up to this size is read through once, so that its rows start at the same places however it was saved. Beyond
# it, every host would spend paid minutes on what makes no more difference than another seed.
_INDEXED_BYTES, _INDEXED_FILES = 1 << 30, 4096


class Split(IntEnum):
    TRAIN = 0
    HELD_OUT = 1


class Corpus(Protocol):
    has_held_out: bool
    is_slow: bool  # Whether reading rows side by side pays.

    def row(self, split: Split, step: int, index: int) -> Tokens:
        """sequence_length + 1 tokens."""


def open_corpus(training: Training) -> Corpus:
    return Synthetic(training) if training.data == ("synthetic",) else Files(training)


class Synthetic:
    has_held_out = True
    is_slow = False

    def __init__(self, training: Training) -> None:
        self._training = training

    def row(self, split: Split, step: int, index: int) -> Tokens:
        random = np.random.default_rng((self._training.seed, split, step, index))
        return random.integers(self._training.model.vocab, size=self._training.sequence_length + 1)


class Files:
    def __init__(self, training: Training) -> None:
        self._training = training
        self._length = training.sequence_length + 1
        self.files = files = find_files(training.data)
        if training.tokenizer and files[0].holds_tokens:
            raise TrainerError("workload.data is already tokenised. Remove workload.tokenizer.")
        self._tokenize = _load_tokenizer(training.tokenizer, training.model.vocab) if training.tokenizer else None
        self.is_slow = self._tokenize is not None or any("://" in file.location for file in files)
        self._formats: dict[int, Format] = {}
        is_small = len(files) <= _INDEXED_FILES and sum(file.size for file in files) <= _INDEXED_BYTES
        self._texts = index_texts(files, self.format) if is_small and not files[0].holds_tokens else []
        sizes = [text.size for text in self._texts] or [file.size for file in files]
        self._starts = [0, *itertools.accumulate(sizes)]

        size, form = self._starts[-1], Format() if self._texts else self.format(0)
        self._window = self._length * form.unit * (6 if self._tokenize else 1)
        if size - form.header < self._length * form.unit:
            raise TrainerError(
                f"workload.data has {size} bytes, which is less than one sequence of {training.sequence_length} "
                "tokens and its next. Give more data, or lower workload.sequence_length."
            )
        held_out = max(size // _HELD_OUT_SHARE, self._window)
        self.has_held_out = training.held_out_batches > 0 and size >= 4 * held_out
        boundary = size - held_out if self.has_held_out else size
        self._ranges = {Split.TRAIN: range(boundary), Split.HELD_OUT: range(boundary, size)}

    def format(self, index: int) -> Format:
        if index not in self._formats:
            self._formats[index] = sniff(self.files[index], self._training.model.vocab)
        return self._formats[index]

    def row(self, split: Split, step: int, index: int) -> Tokens:
        """A row runs on into the next file, and from the end of its split to the start."""
        span = self._ranges[split]
        random = np.random.default_rng((self._training.seed, split, step, index))
        position = int(random.integers(span.start, span.stop))
        pieces: list[Tokens] = []
        count = covered = 0
        while count < self._length:
            if covered > _LONGEST_WINDOW * self._length:
                raise TrainerError(f"{covered:,} bytes of workload.data gave only {count} tokens.")
            at = bisect.bisect_right(self._starts, position) - 1
            end = min(position + self._window, self._starts[at + 1], span.stop)
            pieces.append(self._tokens(at, position - self._starts[at], end - self._starts[at]))
            count, covered = count + len(pieces[-1]), covered + end - position
            position = span.start if end == span.stop else end
        return np.concatenate(pieces)[: self._length]

    def _tokens(self, index: int, start: int, end: int) -> Tokens:
        file, form = self.files[index], self.format(index)
        if self._texts:
            data = self._texts[index].read(start, end)
        else:
            start, end = (form.header + max(0, at - form.header) // form.unit * form.unit for at in (start, end))
            data = file.read(start, end) if file.holds_tokens else read_plain(file, form, start, end)
        if self._tokenize:
            return self._tokenize(data.decode(errors="ignore"))  # A window may cut a character.
        return self._checked(np.frombuffer(data, form.dtype), file)

    def _checked(self, tokens: Tokens, file: File) -> Tokens:
        vocab = self._training.model.vocab
        if len(tokens) and not 0 <= int(tokens.min()) <= int(tokens.max()) < vocab:
            found = tokens.min() if tokens.min() < 0 else tokens.max()
            raise TrainerError(f"{file.location} holds token {found}, but workload.model.vocab is {vocab}.")
        return tokens.astype(np.int32)


def _load_tokenizer(name: str, vocab: int) -> Callable[[str], Tokens]:
    try:
        from tokenizers import Tokenizer
    except ImportError:
        raise TrainerError("workload.tokenizer needs the package tokenizers: pip install tokenizers") from None
    try:
        if name.endswith(".json"):
            (file,) = find_files((name,))
            tokenizer = Tokenizer.from_str(file.read(0, file.size).decode("utf-8-sig"))
        else:
            tokenizer = Tokenizer.from_pretrained(name)
        tokenizer.truncation = tokenizer.padding = None
        compiled = tokenizer.compile()
    except Exception as error:  # Errors of the hub, the network and the parser share no base.
        problem = "there is no such file" if isinstance(error, TrainerError) else error
        raise TrainerError(f"Cannot load {name} (workload.tokenizer): {problem}") from None
    if (size := compiled.get_vocab_size()) > vocab:
        raise TrainerError(f"The tokenizer {name} has {size} tokens. Set workload.model.vocab to that or more.")
    return lambda text: np.array(compiled.encode(text, add_special_tokens=False).ids, np.int32)
