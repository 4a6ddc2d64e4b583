"""The amortised likelihood q(x | β, covariates): a mixture whose parameters come from a network.

The network never reads x, so it runs once for each draw of β, and only the mixture's formula meets
the rows.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from dim_zoo.layers.gated import silu
from dim_zoo.simulation.amortised.laws import VARYING_COLUMNS, Laws, MixtureLaw, Weights, axes


@dataclass
class MixtureDensity(MixtureLaw):
    """The sizes of the density, and the linear regression that it starts as.

    Its `terms` are a 1, the `inputs` numbers that the network reads, and any others.
    """

    inputs: int
    channels: int
    level_counts: list[int]
    slopes: np.ndarray  # [columns, terms]
    scales: np.ndarray  # [columns]

    @property
    def size(self) -> int:
        return len(self.scales)

    @property
    def components(self) -> int:
        columns = self.size + len(self.level_counts)
        return 8 if columns == 1 else 12 if columns <= 3 else 6 if columns <= 12 else 3

    def initial_weights(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """A matrix for each layer, whose last column is its bias."""
        hidden, last = 64 if self.inputs <= 6 else 96, self.starting_outputs(rng)
        shared = self.size**2 if self.size > VARYING_COLUMNS else 1
        weights = {
            "first": random_layer(hidden, self.inputs, 1.0, rng),
            "second": random_layer(hidden, hidden, 0.7, rng),
            "third": random_layer(hidden, hidden, 0.7, rng),
            "last": np.column_stack([np.zeros((len(last), hidden)), last]),
            "linear": np.zeros((2 * self.size + 1, self.slopes.shape[1])),
            "mixing": np.zeros((self.components, shared)),
        }
        return {name: value.astype(np.float32) for name, value in weights.items()}

    def laws(self, w: Weights, terms: tf.Tensor) -> Laws:
        """The mixture's parameters, from `terms [terms, blocks, draws]`."""
        grid = [1, *axes(terms)[1:]]
        terms = tf.reshape(terms, (terms.shape[0], -1))
        hidden = silu(layer(w["first"], terms[1 : self.inputs + 1]))
        for name in ("second", "third"):
            hidden += silu(layer(w[name], hidden))
        out = self.split(layer(w["last"], hidden), grid)

        def linear(matrix: Any) -> tf.Tensor:
            return tf.reshape(tf.matmul(matrix, terms), (1, matrix.shape[0], *grid))

        direct = tf.split(linear(w["linear"]), [self.size, self.size, 1], 1)
        for name, term in zip(("location", "scale", "works"), direct):
            out[name] += term
        if self.size > VARYING_COLUMNS:
            out["mixing"] = w["mixing"][..., None, None, None]
        return self.laws_of(out, linear(self.slopes), np.log(self.scales)[:, None, None, None])


def layer(matrix: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """A matrix whose last column is its bias, applied to the columns of `x`."""
    return tf.matmul(matrix[:, :-1], x) + matrix[:, -1:]


def random_layer(units: int, inputs: int, gain: float, rng: np.random.Generator) -> np.ndarray:
    return rng.normal(0, gain / (inputs + 1) ** 0.5, (units, inputs + 1))
