"""The noise-fed networks of the classifier and of the RNN, with a posterior over their weights."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from dim_zoo.layers.bayesian import BayesianConv, BayesianDense, Normal, NormalWeights
from dim_zoo.layers.contexts import ORDERS, ContextCounts
from dim_zoo.layers.curves import CURVES, ColumnCurves
from dim_zoo.layers.neighbourhoods import Neighbourhoods

HIDDEN_NOISE = 0.1
"""The standard deviation of the noise that hidden layers are fed."""
WHITENED_COLUMNS = 256
"""The most columns that are decorrelated for the linear path."""
RIDGE = 0.03
LOCAL_GAIN = 4.0
"""Multiplies the radial basis. A row moves few of its weights, so they must learn faster."""
EMBEDDING = 24
STATE_NOISE = 0.5
"""The standard deviation of the Gaussian dropout on the LSTM's output."""


def _dense(inputs: int, units: int, posterior: str, scale: float, **settings: Any) -> BayesianDense:
    settings.setdefault("initial_scale", 0.05)
    layer = BayesianDense(units, None, posterior, scale, **settings)
    layer.build((None, inputs))
    return layer


class LabelGenerator(keras.layers.Layer):
    """Scaled flat rows `[B, D]` to `[..., B, outputs]`, through z_l = relu(W z + b + 0.1 ε_l).

    Images of the shape `grid` first go through convolutions, whose weights are points. A table
    also has a linear path from its decorrelated columns, with a prior scale of its own, so that
    a nearly linear rule is cheap under the prior. With `centres`, a third path is linear in radial
    basis functions. Both skip output 0, the size of the noise. If it `doubts`, its scores are
    uncertain far from all centres. With `curves`, the first layer also reads `ColumnCurves`.
    """

    def __init__(
        self,
        size: int,
        outputs: int,
        widths: Sequence[int],
        posterior: str,
        prior_scale: float,
        grid: Sequence[int] | None,
        centres: int,
        doubts: bool,
        curves: bool,
    ) -> None:
        super().__init__()
        self.doubts = doubts and posterior != "point"
        self.convolutions: list[BayesianConv] = []
        self.hidden: list[BayesianDense] = []
        self.image_shape = None if grid is None else (*grid[:2], math.prod(grid[2:]))
        features = size
        if self.image_shape:
            shape = (1, *self.image_shape)
            while not self.convolutions or max(shape[1:3]) > 8:
                filters = min(64, 16 * 2 ** len(self.convolutions))
                self.convolutions.append(BayesianConv(filters, "relu", "point", 4.0))
                self.convolutions[-1].build(shape)
                shape = self.convolutions[-1].compute_output_shape(shape)
            features = math.prod(shape[1:])
        for width in widths:
            self.hidden.append(_dense(features, width, posterior, prior_scale))
            features = width
        self.last = _dense(features, outputs, posterior, prior_scale)
        self.output_shape = (None, outputs)
        self.linear = self.whitening = self.local = self.curves = None
        if curves:
            self.curves = ColumnCurves(size)
            self.bends = _dense(size * CURVES, widths[0], posterior, prior_scale)
        direct = {"kernel_initializer": "zeros", "learn_prior": True}
        if grid is None:
            self.linear = _dense(size, outputs - 1, posterior, 1.0, **direct)
        if centres:
            self.neighbourhoods = Neighbourhoods(centres, size)
            self.local = _dense(centres, outputs - 1, posterior, 1.0, **direct)
        if grid is None and size <= WHITENED_COLUMNS:
            self.whitening = self.add_weight((size, size), "identity", trainable=False)
        self.built = True

    def adapt(self, x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> None:
        """Place the centres among scaled rows, and decorrelate them, less so the fewer they are."""
        if self.curves is not None:
            self.curves.adapt(x)
        if self.local is not None:
            nearest = self.neighbourhoods.adapt(x, y, rng)
            _inherit(self.local.kernel, self.local.kernel, nearest, 0)
        if self.whitening is not None:
            variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(x.T)))
            ridge = max(RIDGE * x.shape[1] / len(x), 1e-3)
            self.whitening.assign(axes / np.sqrt(variances + ridge) @ axes.T)

    def generate(self, x: tf.Tensor, weight_noise: Normal, noise: Normal) -> tf.Tensor:
        """The outputs. Noise with leading axes gives that many draws for each row."""
        z = x
        if self.image_shape:
            z = tf.reshape(x, (-1, *self.image_shape))
            for layer in self.convolutions:
                z = layer(z)
            z = tf.reshape(z, (-1, math.prod(z.shape[1:])))
        bent = 0.0
        if self.curves is not None:
            z, curves = self.curves.read(x)
            bent = self.bends.perturb(curves, weight_noise)
        for layer in self.hidden:
            z, bent = layer.perturb(z, weight_noise) + bent, 0.0
            z = tf.nn.relu(z + HIDDEN_NOISE * noise(tf.shape(z)))
        outputs = self.last.perturb(z, weight_noise)
        if self.linear is None:
            return outputs
        white = x if self.whitening is None else tf.matmul(x, self.whitening)
        direct = self.linear.perturb(white, weight_noise)
        if self.local is None:
            return outputs + _scores_only(direct)
        basis, strange = self.neighbourhoods(x)
        outputs += _scores_only(direct + self.local.perturb(LOCAL_GAIN * basis, weight_noise))
        if not self.doubts:
            return outputs
        # As in a sparse Gaussian process, what the centres do not explain keeps its prior spread.
        scores = outputs[..., 1:]
        spread = 1 + tf.reduce_max(scores, -1, True) - tf.reduce_min(scores, -1, True)
        return outputs + _scores_only(strange * spread * weight_noise(tf.shape(scores)))

    def inherit(self, old: LabelGenerator, sources: np.ndarray | None) -> None:
        """Take the weights of `old`. Output i was its output `sources[i]`, or is new if −1."""
        for name in ("convolutions", "hidden"):
            for mine, theirs in zip(getattr(self, name), getattr(old, name), strict=True):
                mine.set_weights(theirs.get_weights())
        if self.local is not None:
            self.neighbourhoods.set_weights(old.neighbourhoods.get_weights())
        if self.curves is not None and old.curves is not None:
            self.curves.set_weights(old.curves.get_weights())
            self.bends.set_weights(old.bends.get_weights())
        if sources is None:
            return
        _inherit(self.last, old.last, sources, -1)
        for mine, theirs in ((self.linear, old.linear), (self.local, old.local)):
            if mine is not None:
                _inherit(mine, theirs, sources[1:] - 1, -1)


class SequenceGenerator(keras.layers.Layer):
    """An LSTM whose input at each step is the last symbol's embedding plus 0.1 ε_t.

    Symbols are `[T, B]`, time first; 0 starts a string and ends it. One draw of the weights serves
    all the steps of a string. With `events`, the scores also read that many `ContextCounts`.
    """

    def __init__(self, symbols: int, width: int, posterior: str, events: int = 0) -> None:
        super().__init__()
        self.width = width
        self.embedding = NormalWeights(
            (symbols, EMBEDDING), posterior, 1.0, 0.02, keras.initializers.RandomNormal(stddev=1.0)
        )
        self.gates = _dense(EMBEDDING + width, 4 * width, posterior, 2.0, initial_scale=0.02)
        self.last = _dense(width, 1 + symbols, posterior, 4.0)
        self.contexts = ContextCounts(events, width, symbols) if events else None
        self.output_shape = (None, None, 1 + symbols)
        self.built = True

    def draw(self, seeds: Callable[[], tf.Tensor]) -> tuple[Any, Any, Any]:
        """One draw of all the weights."""
        return self.embedding.draw(seeds()), self.gates.draw(seeds()), self.last.draw(seeds())

    def first_state(self, previous: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The LSTM's memory, z and the latest symbols before the first step."""
        zeros = tf.zeros((tf.shape(previous)[1], self.width))
        return zeros, zeros, tf.zeros((ORDERS - 1, tf.shape(previous)[1]), tf.int32)

    def generate(
        self,
        previous: tf.Tensor,
        weights: tuple[Any, Any, Any],
        noise: Normal,
        state: Any = None,
        learning: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, Any]:
        """The outputs `[T, B, 1 + symbols]` after each of `previous`, and the last state.

        When `learning` those strings, the counts leave them out, and z has Gaussian dropout.
        """
        embedding, (kernel, bias), last = weights
        inputs = tf.gather(embedding, tf.maximum(previous, 0))
        inputs += HIDDEN_NOISE * noise(tf.shape(inputs))
        memory, z, latest = state or self.first_state(previous)
        unused = tf.zeros(self.width)
        # The whole recurrence as one op. Its successor, BlockLSTMV2, has a wrong gradient on a CPU.
        steps = tf.raw_ops.BlockLSTM(
            seq_len_max=tf.shape(previous, tf.int64)[0],
            x=inputs,
            cs_prev=memory,
            h_prev=z,
            w=kernel,
            wci=unused,
            wcf=unused,
            wco=unused,
            b=bias,
            forget_bias=1.0,
            cell_clip=-1.0,
        )
        z, history = tf.reshape(steps.h, (-1, self.width)), tf.concat([latest, previous], 0)
        if learning is not None:
            z *= 1 + STATE_NOISE * noise(tf.shape(z))
        outputs = self.last.apply(z, last)
        if self.contexts is not None:
            outputs += _scores_only(self.contexts.scores(history, z, learning))
        shape = (tf.shape(previous)[0], -1, self.last.units)
        return tf.reshape(outputs, shape), (steps.cs[-1], steps.h[-1], history[1 - ORDERS :])

    def inherit(self, old: SequenceGenerator, sources: np.ndarray) -> None:
        """Take the weights of `old`. Symbol i was its symbol `sources[i]`, or is new if −1."""
        self.gates.set_weights(old.gates.get_weights())
        if self.contexts is not None and old.contexts is not None:
            self.contexts.gates.set_weights(old.contexts.gates.get_weights())
        _inherit(self.embedding, old.embedding, sources, 0)
        _inherit(self.last, old.last, np.r_[0, sources + (sources >= 0)], -1)


def _scores_only(change: tf.Tensor) -> tf.Tensor:
    return tf.concat([tf.zeros_like(change[..., :1]), change], -1)


def _inherit(new: keras.Layer, old: keras.Layer, sources: np.ndarray, axis: int) -> None:
    known = sources >= 0
    for mine, theirs in zip(new.weights, old.weights, strict=True):
        value = np.array(mine)
        np.moveaxis(value, axis, 0)[known] = np.moveaxis(theirs.numpy(), axis, 0)[sources[known]]
        mine.assign(value)
