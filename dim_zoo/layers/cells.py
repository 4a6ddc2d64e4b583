"""A partition of the rows that the GAN's networks are told of: by label, or into k-means cells."""

from __future__ import annotations

import keras
import numpy as np
import tensorflow as tf
from scipy.cluster import vq

ROWS_PER_CELL = 30
MAX_ROWS, MAX_VALUES = 50_000, 2**24
"""The most that k-means reads."""


class Cells(keras.layers.Layer):
    """Up to `count` cells, each with a share of the rows, a centre and a spread for each column."""

    def __init__(self, count: int, size: int) -> None:
        super().__init__()
        self.count = count

        def fact(name: str, *shape: int) -> keras.Variable:
            return self.add_weight(shape=shape, initializer="zeros", trainable=False, name=name)

        self.share = fact("share", count)
        self.share.assign(np.eye(1, count)[0])
        self.centre, self.spread = fact("centre", count, size), fact("spread", count, size)
        self.spread.assign(np.ones((count, size)))
        self.built = True

    def adapt(self, y: np.ndarray, rng: np.random.Generator, warm: bool) -> None:
        """Find the cells of the scaled rows `y`; if `warm`, by moving the present ones."""
        from sklearn.cluster import KMeans  # slow to import, and sampling does not need it

        y = y[rng.permutation(len(y))[: min(MAX_ROWS, MAX_VALUES // y.shape[1])]]
        distinct = len(set(map(bytes, y)))
        wanted = max(1, min(self.count, len(y) // ROWS_PER_CELL, distinct))
        start = self.centre.numpy()[:wanted] if warm else "k-means++"
        search = KMeans(wanted, init=start, max_iter=30, random_state=rng.integers(2**31))
        centre = search.fit(y).cluster_centers_
        cell = vq.vq(y, centre)[0]
        rows = np.bincount(cell, minlength=len(centre))[:, None]
        squares = np.array([((y[cell == k] - mean) ** 2).sum(0) for k, mean in enumerate(centre)])
        # One row's worth of the typical variance gives a cell of one row a width.
        variance = (squares + np.median(squares / np.maximum(rows, 1), 0)) / (rows + 1)
        unused = (0, self.count - len(centre))
        self.share.assign(np.pad(rows[:, 0] / len(y), unused))
        self.centre.assign(np.pad(centre, (unused, (0, 0)), "edge"))
        self.spread.assign(np.pad(np.sqrt(variance) + 1e-6, (unused, (0, 0)), "edge"))

    def set_shares(self, masses: np.ndarray) -> None:
        """Draw each cell in proportion to the total weight of its rows."""
        self.share.assign(masses / masses.sum())

    def nearest(self, y: np.ndarray) -> np.ndarray:
        """The cell of each row."""
        used = np.flatnonzero(self.share.numpy()).astype(np.int32)
        return used[vq.vq(y, self.centre.numpy()[used])[0]]

    def localise(self, y: tf.Tensor, tag: tf.Tensor) -> tf.Tensor:
        """Rows in the units of their one-hot cells."""
        return (y - tf.matmul(tag, self.centre)) / tf.matmul(tag, self.spread)

    def place(self, y: tf.Tensor, tag: tf.Tensor) -> tf.Tensor:
        """The inverse of `localise`."""
        return y * tf.matmul(tag, self.spread) + tf.matmul(tag, self.centre)

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """`n` cells, in proportion to their shares."""
        share = self.share.numpy().astype(np.float64)
        return rng.choice(self.count, n, p=share / share.sum()).astype(np.int32)
