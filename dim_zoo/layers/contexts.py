"""How often each symbol has followed the last few, as a direct path to the RNN's scores.

A recurrent network must learn a rare stem by heart to use it, and then trusts it too much. Counts
hold it at no cost, and the network learns how far to trust them: in training, the counts that it
reads leave out the strings of the batch, as they leave out any new string.
"""

from __future__ import annotations

from collections.abc import Iterable

import keras
import numpy as np
import tensorflow as tf

from dim_zoo.data.strings import MAX_SYMBOLS

ORDERS = 7
"""Contexts of one to this many symbols are counted."""
GAIN = 0.3
"""Slows the gates, each of which moves a whole score."""
MOST_SYMBOLS = 2**20
"""Longer data get no counts: they would fill the file, and the network needs them less."""
BASE, PRIME = MAX_SYMBOLS + 3, 2**50 - 27
"""A key is a context's hash below `PRIME`, times `BASE`, plus a symbol. That fits in 63 bits."""


def context_keys(history: tf.Tensor) -> tf.Tensor:
    """`[T, B, ORDERS]` keys of the contexts that end at the last T of `[ORDERS − 1 + T, B]`."""
    digits, keys = tf.cast(tf.maximum(history, 0), tf.int64) + 1, [0]
    steps = tf.shape(history)[0] - ORDERS + 1
    for start in reversed(range(ORDERS)):
        keys.append((keys[-1] + digits[start : start + steps]) % PRIME * BASE)
    return tf.stack(keys[1:], -1)


def event_keys(symbols: tf.Tensor) -> tf.Tensor:
    """The key of each symbol in whole strings `[T, B]` after each of its contexts, flat."""
    keys = context_keys(tf.pad(symbols[:-1], [[ORDERS, 0], [0, 0]]))
    return tf.reshape((keys + tf.cast(symbols, tf.int64)[..., None])[symbols >= 0], [-1])


def distinct_events(blocks: Iterable[np.ndarray]) -> np.ndarray:
    """The sorted keys of the events in blocks of strings `[B, T]`."""
    return np.unique(np.concatenate([event_keys(codes.T) for codes in blocks]))


class ContextCounts(keras.layers.Layer):
    """The sorted `keys` of `size` events, their `counts`, and gates that read a state."""

    def __init__(self, size: int, width: int, symbols: int) -> None:
        super().__init__()
        self.size, self.symbols = size, symbols
        self.keys = self.add_weight((size,), "zeros", "int64", trainable=False, name="keys")
        self.counts = self.add_weight((size,), "zeros", trainable=False, name="counts")
        self.gates = keras.layers.Dense(2 * ORDERS, kernel_initializer="zeros")
        self.gates.build((None, width + ORDERS))
        self.built = True

    def tally(self, symbols: tf.Tensor) -> tf.Tensor:
        """How often each event occurs in the strings `[T, B]`."""
        keys = event_keys(symbols)
        places = tf.minimum(tf.searchsorted(self.keys.value, keys), self.size - 1)
        found = tf.cast(tf.gather(self.keys.value, places) == keys, tf.float32)
        return tf.math.unsorted_segment_sum(found, places, self.size)

    def scores(self, history: tf.Tensor, z: tf.Tensor, without: tf.Tensor | None) -> tf.Tensor:
        """What to add to the scores `[T * B, symbols]` at states z, not counting `without`."""
        contexts = tf.reshape(context_keys(history), [-1])
        first, last = (tf.searchsorted(self.keys.value, contexts + end) for end in (0, BASE))
        running = tf.repeat(tf.reshape(history[ORDERS - 1 :] >= 0, [-1]), ORDERS)
        events = tf.ragged.range(first, tf.where(running, last, first))
        places, owner = events.flat_values, tf.cast(events.value_rowids(), tf.int32)
        counts = tf.gather(self.counts.value, places)
        if without is not None:
            counts = tf.nn.relu(counts - tf.gather(self.tally(without), places))
        totals = tf.math.unsorted_segment_sum(counts, owner, tf.size(contexts))
        features = tf.stack([tf.math.log1p(counts), counts / (1 + tf.gather(totals, owner))], 1)
        evidence = tf.reshape(tf.math.log1p(totals) / 4, (-1, ORDERS))
        gates = tf.reshape(self.gates(tf.concat([z, evidence], 1)), (-1, 2))
        terms = GAIN * tf.reduce_sum(tf.gather(gates, owner) * features, 1)
        symbol = tf.cast(tf.gather(self.keys.value, places) % BASE, tf.int32)
        cells, rows = owner // ORDERS * self.symbols + symbol, tf.shape(z)[0]
        sums = tf.math.unsorted_segment_sum(terms, cells, rows * self.symbols)
        return tf.reshape(sums, (rows, self.symbols))
