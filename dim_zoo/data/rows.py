"""Rows of training data, held in memory or streamed from `tf.data`, and batches drawn from them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

Arrays = tuple[np.ndarray, ...]
Reader = Callable[[Any, Any], Arrays]

WINDOW_BYTES = 2**28
"""How much of a stream is held, and shuffled, at once."""


class Rows:
    """Arrays that share their first axis."""

    def __init__(self, arrays: Arrays) -> None:
        lengths = [len(array) for array in arrays]
        if len(set(lengths)) > 1:
            raise ValueError(
                f"The inputs must have the same number of rows, but they have {lengths}."
            )
        self.arrays, self.count = arrays, lengths[0]

    def __len__(self) -> int:
        return self.count

    def windows(self) -> Iterator[Arrays]:
        """One pass over the rows, in parts that fit in memory."""
        yield self.arrays

    def split(self, fraction: float) -> tuple[Rows, Rows]:
        """Hold out the last `fraction` of the rows, as Keras does."""
        cut = int(len(self) * (1 - fraction))
        if not 0 < cut < len(self):
            raise ValueError(
                "`validation_split` must leave rows on both sides, but it is "
                f"{fraction} of {len(self)} rows. Change it, or pass `validation_data`."
            )
        return Rows(tuple(a[:cut] for a in self.arrays)), Rows(tuple(a[cut:] for a in self.arrays))

    def in_order(self, batch_size: int) -> Iterator[Arrays]:
        """Every row once; the last batch may be short."""
        for window in self.windows():
            for start in range(0, len(window[0]), batch_size):
                yield tuple(array[start : start + batch_size] for array in window)

    def chunks(
        self, batch_size: int, size: int, rng: np.random.Generator | None
    ) -> Iterator[Arrays]:
        """Endless stacks `[at most size, batch_size, ...]` of batches, shuffled if `rng` is given.

        The last batch of a pass is filled up from its start, so that shapes never change.
        """
        while True:
            for window in self.windows():
                count = len(window[0])
                order = np.arange(count) if rng is None else rng.permutation(count)
                order = np.resize(order, (-(-count // batch_size), batch_size))
                for start in range(0, len(order), size):
                    yield tuple(array.take(order[start : start + size], 0) for array in window)


class StreamedRows(Rows):
    """A `tf.data.Dataset`, read anew on each pass and turned into arrays by `read(x, y)`.

    A pass over an endless data set is one window of it.
    """

    def __init__(self, dataset: tf.data.Dataset, read: Reader) -> None:
        self.dataset, self.read = dataset, read
        self.endless = read_windows(dataset) if is_endless(dataset) else None
        self.count = sum(len(window[0]) for window in self.windows())

    def windows(self) -> Iterator[Arrays]:
        windows = itertools.islice(self.endless, 1) if self.endless else read_windows(self.dataset)
        return (self.read(x, y) for x, y in windows)

    def split(self, fraction: float) -> tuple[Rows, Rows]:
        raise ValueError(
            "`validation_split` needs arrays, but the data are a `tf.data.Dataset`. "
            "Pass `validation_data` instead."
        )


def is_endless(dataset: tf.data.Dataset) -> bool:
    """Whether a data set repeats for ever."""
    return bool(dataset.cardinality() == tf.data.INFINITE_CARDINALITY)


def read_windows(dataset: tf.data.Dataset) -> Iterator[tuple[Any, Any]]:
    """The `(x, y)` of a data set, batched or not, in windows; `y` is None if it has none."""
    spec = dataset.element_spec
    specs = spec if isinstance(spec, tuple) else (spec,)
    if len(specs) > 2 or not all(isinstance(part, tf.TensorSpec) for part in specs):
        raise ValueError(f"A data set must yield `x` or `(x, y)` tensors, but it yields {spec}.")
    if not _is_batched(dataset, specs[0]):
        dataset = dataset.batch(1024)
    limit = WINDOW_BYTES // 64 if is_endless(dataset) else WINDOW_BYTES
    held: list[list[np.ndarray]] = []
    size = 0
    for batch in dataset.as_numpy_iterator():
        if size >= limit:
            yield _join(held)
            held, size = [], 0
        held.append(tf.nest.flatten(batch))
        size += sum(part.nbytes for part in held[-1])
    if not held:
        raise ValueError("The data set has no rows. Pass at least one observation.")
    yield _join(held)


def _is_batched(dataset: tf.data.Dataset, spec: tf.TensorSpec) -> bool:
    if spec.shape.rank and spec.shape[0] is None:
        return True
    # A batch of fixed size looks like a row, so ask how the data set was made.
    while "batch" not in type(dataset).__name__.lower() and dataset._inputs():
        dataset = dataset._inputs()[0]
    return "Batch" in type(dataset).__name__


def _join(batches: list[list[np.ndarray]]) -> tuple[Any, Any]:
    parts = [np.concatenate(part) for part in zip(*batches, strict=True)]
    parts = [np.char.decode(p.astype(bytes), "utf-8") if p.dtype == object else p for p in parts]
    return parts[0], parts[1] if len(parts) > 1 else None
