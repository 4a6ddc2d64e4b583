"""An ensemble of conditional densities q(y | c), each of which starts as a linear regression.

With the regression's slopes A and whitening W, and a small network that reads c alone,

    z = exp(−scale(c)) · (I + mixing(c)) · (W (y − A c) − shift(c)),
    thin(z) ~ Σ_k weight_k(c) · Normal(mean_k(c), spread_k).

The network's last layer starts at zero, so stopping early shrinks toward the linear answer. `thin`
is a learned map that pulls in heavy tails. Every matrix is triangular, so within a component each
column has a known law given the earlier ones. A discrete value therefore gets the mass of its cell,
and a missing one is left out, and the density stays normalised.

Tensors are `[members, features, groups, rows, draws]`. An axis of length 1 is broadcast, so the
network runs once for each draw of β, however many observations are scored against it.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from dim_zoo.layers.gated import silu
from dim_zoo.simulation.heads.linear import cross_fitted_regression
from dim_zoo.simulation.settings import MEMBERS

GAIN = 2.5
"""Weights are stored this many times smaller, so they learn faster than the classifier's."""
AVERAGING = 0.96
"""The decay of the moving average of the weights, which is what is kept."""


class Target(NamedTuple):
    """Values y, with a weight of 0 for those that do not count, and the ends of their cells."""

    value: tf.Tensor
    weight: tf.Tensor | None = None
    low: tf.Tensor | None = None
    high: tf.Tensor | None = None


class Density(keras.Layer):
    """q(y | c) for `size` columns. Its network reads `inputs` numbers, and its regression `terms`.

    All of a member's weights are one row of `packed`, so an optimiser step is a single operation.
    """

    def __init__(self, inputs: int, terms: int, size: int, gaps: bool, name: str) -> None:
        super().__init__(name=name)
        self.inputs, self.size, self.gaps = inputs, size, gaps
        self.hidden = 32 if inputs <= 6 and size <= 6 else 48
        self.components = 8 if size <= 2 else 5 if size <= 12 else 3 if size <= 40 else 2
        self.packed = self.add_weight(
            shape=(MEMBERS, sum(map(math.prod, self._shapes().values()))),
            initializer="zeros",
            name="packed",
        )
        fixed = {"initializer": "zeros", "trainable": False}
        self.average = self.add_weight(shape=self.packed.shape, name="average", **fixed)
        self.slopes = self.add_weight(shape=(MEMBERS, size, terms), name="slopes", **fixed)
        self.whitening = self.add_weight(shape=(MEMBERS, size, size), name="whitening", **fixed)
        self.built = True

    def _outputs(self) -> dict[str, int]:
        """What the network gives. With many columns, less of the density depends on c."""
        size, components = self.size, self.components
        return {
            "shift": size,
            "scale": size,
            "mixing": size * size * (1 < size <= 10),
            "weights": components,
            "means": components * size,
            "spreads": components * size * (size <= 2),
        }

    def _shapes(self) -> dict[str, tuple[int, int]]:
        size, outputs = self.size, sum(self._outputs().values())
        return {
            "first": (self.hidden, self.inputs + 1),
            "second": (self.hidden, self.hidden),
            "second_bias": (self.hidden, 1),
            "last": (outputs, self.hidden),
            "last_bias": (outputs, 1),
            "slopes": (size, self.inputs + 1),
            "mixing": (size, size * (1 < size <= 40)),
            "spreads": (self.components, size),
            "tails": (size, 1),
        }

    def restart(
        self,
        terms: np.ndarray,
        y: np.ndarray,
        folds: list[np.ndarray],
        floor: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        """Make each member the linear regression of `y` on `terms` outside its own fold."""
        slopes, whitening = cross_fitted_regression(terms, y, folds, floor)
        self.slopes.assign(slopes)
        self.whitening.assign(whitening)
        start = {name: np.zeros((MEMBERS, *shape)) for name, shape in self._shapes().items()}
        for name in ("first", "second"):
            start[name] = rng.normal(0, 0.5 * start[name].shape[2] ** -0.5, start[name].shape)
        # Components must differ a little, or they would stay the same for ever.
        apart, outputs = 0.15 / self.size**0.5, self._outputs()
        first_mean = sum(list(outputs.values())[: list(outputs).index("means")])
        means = start["last_bias"][:, first_mean : first_mean + outputs["means"]]
        means += rng.normal(0, 2 * apart, means.shape)
        start["spreads"] += np.linspace(-apart, apart, self.components)[:, None]
        self.keep(np.hstack([value.reshape(MEMBERS, -1) for value in start.values()]) / GAIN)

    def penalty(self) -> tf.Tensor:
        """Half the sum of squares of a member's matrices, on average over the members."""
        free = ("second_bias", "last_bias", "spreads", "tails")
        counts = [np.full(math.prod(s), name not in free) for name, s in self._shapes().items()]
        scale = np.concatenate(counts) * np.float32(GAIN**2 / 2 / MEMBERS)
        return tf.reduce_sum(tf.square(self.packed) * scale)

    def keep(self, packed: np.ndarray) -> None:
        """Go on from these weights."""
        self.packed.assign(packed)
        self.average.assign(packed)

    def update_average(self) -> None:
        self.average.assign(AVERAGING * self.average + (1 - AVERAGING) * self.packed)

    def log_prob(
        self, terms: tf.Tensor, y: Target, training: bool = False, members: int = MEMBERS
    ) -> tf.Tensor:
        """log q(y | c) up to a constant, `[members, groups, rows, draws]`.

        `terms` holds a 1, then the network's inputs, then any further terms of the regression.
        """
        shapes = self._shapes()
        packed, slopes, start = (
            v.value[:members] if members < MEMBERS else tf.convert_to_tensor(v)
            for v in (self.packed if training else self.average, self.slopes, self.whitening)
        )
        parts = tf.split(GAIN * packed, list(map(math.prod, shapes.values())), 1)
        w = {name: tf.reshape(p, (members, *shapes[name])) for name, p in zip(shapes, parts)}
        inputs = terms[:, : self.inputs + 1]
        out = self._network(w, inputs)

        whitening = start
        below = np.tril(np.full((self.size, self.size), 0.5, np.float32), -1)
        if shapes["mixing"][1]:
            whitening += tf.matmul(w["mixing"] * below, whitening)
        residual = y.value - _apply(slopes, terms)
        z = _apply(whitening, residual * y.weight if self.gaps else residual)
        z -= out["shift"] + 0.3 * _apply(w["slopes"], inputs)
        if "mixing" in out:
            mixing = _unfold(out["mixing"], self.size) * below[:, :, None, None, None]
            z += tf.reduce_sum(mixing * (z * y.weight if self.gaps else z)[:, None], 2)
        log_scale = 6 * tf.tanh(out["scale"] / 12)
        precision = tf.exp(-log_scale)
        z *= precision

        tails = tf.exp(4 * w["tails"] - 5)[..., None, None]
        means = 0.5 * _unfold(out["means"], self.components)
        log_spreads = w["spreads"][..., None, None, None]
        if "spreads" in out:
            log_spreads += 4 * tf.tanh(_unfold(out["spreads"], self.components) / 8)
        sharpness = tf.exp(-log_spreads)

        def standard(z: tf.Tensor) -> tf.Tensor:
            thin = z * tf.math.rsqrt(tf.sqrt(1 + tails * tf.square(z)))
            return (thin[:, None] - means) * sharpness

        if y.low is None:
            bend = tails * tf.square(z)
            shared = tf.math.log(1 + bend / 2) - 1.25 * tf.math.log(1 + bend) - log_scale
            columns = shared[:, None] - (0.5 * tf.square(standard(z)) + log_spreads)
        else:
            unit = tf.linalg.diag_part(start)[:, :, None, None, None] * precision
            columns = log_mass(standard(z + y.low * unit), standard(z + y.high * unit))
        if y.weight is not None:
            columns *= y.weight[:, None]
        weights = out["weights"]
        return log_sum_exp(weights + tf.reduce_sum(columns, 2)) - log_sum_exp(weights)

    def _network(self, w: dict[str, tf.Tensor], inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        hidden = silu(_apply(w["first"], inputs))
        hidden += silu(_apply(w["second"], hidden) + w["second_bias"][..., None, None])
        out = _apply(w["last"], hidden) + w["last_bias"][..., None, None]
        sizes = {name: size for name, size in self._outputs().items() if size}
        return dict(zip(sizes, tf.split(out, list(sizes.values()), 1)))


def log_sum_exp(values: tf.Tensor) -> tf.Tensor:
    """Over axis 1, in a third of the operations of TensorFlow's own."""
    top = tf.stop_gradient(tf.reduce_max(values, 1))
    return top + tf.math.log(tf.reduce_sum(tf.exp(values - top[:, None]), 1))


def grid(x: tf.Tensor) -> list:
    """The numbers of groups, rows and draws."""
    return [size or tf.shape(x)[axis] for axis, size in zip((2, 3, 4), x.shape[2:])]


def _apply(matrices: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """Each member's matrix times the features of `x`."""
    product = tf.matmul(matrices, tf.reshape(x, (x.shape[0], x.shape[1], -1)))
    return tf.reshape(product, (*matrices.shape[:2], *grid(x)))


def _unfold(x: tf.Tensor, count: int) -> tf.Tensor:
    return tf.reshape(x, (x.shape[0], count, x.shape[1] // count, *grid(x)))


def log_mass(low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
    """log(Φ(high) − Φ(low)), with a logistic form of Φ that is stable far out in both tails."""
    a, b = _logit(low), _logit(high)
    return tf.math.log(1e-7 - tf.math.expm1(tf.minimum(a - b, 0))) - _softplus(-b) - _softplus(a)


def log_cdf(z: tf.Tensor) -> tf.Tensor:
    """log Φ(z), in that form."""
    return -_softplus(-_logit(z))


def _logit(z: tf.Tensor) -> tf.Tensor:
    return z * tf.sqrt(2.546 + 0.232 * tf.square(z))


def _softplus(x: tf.Tensor) -> tf.Tensor:
    """Several times faster than TensorFlow's own, which is not vectorised."""
    above = tf.nn.relu(x)
    return above + tf.math.log(1 + tf.exp(x - 2 * above))
