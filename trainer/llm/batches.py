"""Batches on the devices, read ahead of the step that needs them. A host reads only its own devices' rows."""

import collections
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from trainer.data.corpus import Corpus, Split

_STEPS_AHEAD = 2
_READERS = 16  # A row from a bucket is one request, of tens of milliseconds.


class Batches:
    """Starts reading as soon as it is made."""

    def __init__(self, corpus: Corpus, split: Split, steps: Iterable[int], like: jax.ShapeDtypeStruct) -> None:
        self._corpus, self._split, self._like = corpus, split, like
        self._steps = iter(steps)
        self._loader = ThreadPoolExecutor(1, "batches")
        self._readers = ThreadPoolExecutor(_READERS if corpus.is_slow else 1, "rows")
        self._ahead: collections.deque[Future[jax.Array]] = collections.deque()
        for _ in range(_STEPS_AHEAD):
            self._read_one_more()

    def __iter__(self) -> Iterator[jax.Array]:
        return self

    def __next__(self) -> jax.Array:
        if not self._ahead:
            raise StopIteration
        batch = self._ahead.popleft().result()
        self._read_one_more()
        return batch

    def _read_one_more(self) -> None:
        if (step := next(self._steps, None)) is not None:
            self._ahead.append(self._loader.submit(self._load, step))

    def _load(self, step: int) -> jax.Array:
        shape, sharding = self._like.shape, self._like.sharding

        def places(index: Any) -> range:
            return range(*index[0].indices(shape[0]))

        mine = [row for index in sharding.addressable_devices_indices_map(shape).values() for row in places(index)]
        rows = {row: self._readers.submit(self._corpus.row, self._split, step, row) for row in mine}
        return jax.make_array_from_callback(
            shape, sharding, lambda index: np.array([rows[row].result() for row in places(index)], np.int32)
        )
