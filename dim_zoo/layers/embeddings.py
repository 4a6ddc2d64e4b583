"""Networks that turn one scaled observation into features, chosen by its shape."""

from __future__ import annotations

import math
import os
from typing import Any

import keras
import tensorflow as tf

from dim_zoo.data.observations import RowShapes

MIN_SERIES = 8
"""An observation at least this long is also read as a series."""
E = lambda k, v: int(os.environ.get(k, v))


def dense(inputs: int, units: int, activation: str | None = None, gain: float = 1.0) -> Any:
    """A dense layer that is already built."""
    start = keras.initializers.VarianceScaling(gain**2, distribution="uniform")
    layer = keras.layers.Dense(units, activation, kernel_initializer=start)
    layer.build((None, inputs))
    return layer


class GatedNetwork(keras.Layer):
    """Hidden layers, then units that each multiply two projections of all that came before.

    A log likelihood's gradient is mostly products: a residual times the thing that it depends on.
    """

    def __init__(self, inputs: int, hidden: tuple[int, ...], units: int) -> None:
        super().__init__()
        sizes = (inputs, *hidden)
        self.hidden = [dense(a, b, gain=1.4) for a, b in zip(sizes, hidden)]
        self.gates = dense(inputs + hidden[-1], 2 * units, gain=0.7)
        self.built = True

    def call(self, x: tf.Tensor) -> tf.Tensor:
        h = x
        for layer in self.hidden:
            h = _smooth_relu(_affine(layer, h))
        value, gate = tf.split(_affine(self.gates, tf.concat([x, h], -1)), 2, -1)
        return value * _smooth_relu(gate)


class SeriesEmbedding(keras.Layer):
    """One small network on each step and the step before, averaged over time.

    That is the form of a Markov process's log likelihood, and of an exchangeable set's.
    """

    def __init__(self, steps: int, inputs: int, units: int) -> None:
        super().__init__()
        self.steps, self.units = steps, units
        self.network = GatedNetwork(2 * inputs + 1, (E("SH", 16),), units)
        self.built = True

    def call(self, x: tf.Tensor) -> tf.Tensor:
        before = tf.pad(x[:, :-1], [[0, 0], [1, 0], [0, 0]])
        time = tf.zeros_like(x[..., :1]) + tf.linspace(-1.5, 1.5, self.steps)[:, None]
        steps = tf.concat([x, before, time], -1)
        features = self.network.call(tf.reshape(steps, (-1, steps.shape[-1])))
        return (
            tf.reduce_sum(tf.reshape(features, (-1, self.steps, self.units)), 1) / self.steps**0.5
        )


class Embedding(keras.Layer):
    """Scaled rows `[B, channels, D]` (see `Scaling`) to features `[B, size]`.

    A series `[T]` or `[T, C]` gets a `SeriesEmbedding`, and an image `[H, W, C]` convolutions,
    beside a dense network on the whole row. A `custom` layer takes the place of all three: it is
    given x in its own shape and in robust units.
    """

    def __init__(self, shapes: RowShapes, channels: int, custom: keras.Layer | None) -> None:
        super().__init__()
        self.shapes, self.channels, self.custom = shapes, channels, custom
        self.series = self.image = None
        direct = shapes.size if custom is None else shapes.context_size
        self.direct = direct if direct <= 512 or len(shapes.x) > 3 else shapes.context_size
        if custom is None and len(shapes.x) == 3:
            convolutions = [
                keras.layers.Conv2D(n, 3, 2, "same", activation="silu") for n in (8, 16)
            ]
            self.image = keras.Sequential(
                [*convolutions, keras.layers.AveragePooling2D(2, 2, "same")]
            )
        elif (
            custom is None and len(shapes.x) in (1, 2) and shapes.x[0] >= MIN_SERIES and E("SU", 16)
        ):
            self.series = SeriesEmbedding(
                shapes.x[0], channels * math.prod(shapes.x[1:]), E("SU", 16)
            )
        elif custom is None:
            self.direct = direct
        shaped = 0
        if self.custom or self.image or self.series:
            shaped = self._shaped(tf.zeros((2, channels, shapes.size)), False).shape[1]
        self.network = GatedNetwork(
            channels * self.direct + shaped, (E("XH", 64),) * E("XL", 1), E("XU", 64)
        )
        self.size = E("XU", 64) + (shaped if self.series else 0)
        self.built = True

    def call(self, rows: tf.Tensor, training: bool = False) -> tf.Tensor:
        direct = tf.reshape(
            rows[..., : self.direct], (tf.shape(rows)[0], self.channels * self.direct)
        )
        if not (self.custom or self.image or self.series):
            return self.network.call(direct)
        shaped = self._shaped(rows, training)
        features = self.network.call(tf.concat([direct, shaped], 1))
        return tf.concat([features, shaped], 1) if self.series else features

    def _shaped(self, rows: tf.Tensor, training: bool) -> tf.Tensor:
        x, shape = rows[..., self.shapes.context_size :], self.shapes.x
        if self.series:
            x = tf.reshape(
                tf.transpose(x, (0, 2, 1)), (-1, shape[0], self.channels * math.prod(shape[1:]))
            )
            return self.series.call(x)
        network: Any = self.custom or self.image
        features = network(tf.reshape(x[:, 0], (-1, *(shape or (1,)))), training=training)
        return tf.reshape(features, (-1, math.prod(features.shape[1:])))


def _affine(layer: keras.layers.Dense, x: tf.Tensor) -> tf.Tensor:
    # Calling a layer through Keras takes longer to trace than these small networks take to train.
    return tf.matmul(x, layer.kernel) + layer.bias


def _smooth_relu(x: tf.Tensor) -> tf.Tensor:
    return x * tf.sigmoid(x)
