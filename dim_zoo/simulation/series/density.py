"""q(x_t | past, β): the mixture of `amortised.laws`, from one network of the past and one of β.

The two meet only in a product and the last layer. So the costly part runs once for a step, and once
for a draw of β, however many pairs are scored (the form of DeepONet; Lu et al., 2021).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from dim_zoo.layers.gated import silu
from dim_zoo.simulation.amortised.density import layer, random_layer
from dim_zoo.simulation.amortised.laws import Laws, MixtureLaw, Weights, axes

HIDDEN, PARAMETER_HIDDEN, RANK = 64, 32, 48


@dataclass
class StepDensity(MixtureLaw):
    """For `numbers` and categories, given so many `features` of the past and `views` of β."""

    features: int
    views: int
    timed: int  # how many of the views have an effect on the start that changes with time
    numbers: int
    channels: int
    level_counts: list[int]

    @property
    def size(self) -> int:
        return self.numbers

    @property
    def components(self) -> int:
        return 5 if self.numbers + len(self.level_counts) < 4 else 3

    def initial_weights(
        self, rng: np.random.Generator, pull: np.ndarray | None = None
    ) -> dict[str, np.ndarray]:
        """A matrix for each layer, whose last column is its bias. β starts with this `pull`."""
        last = self.starting_outputs(rng)
        weights = {
            "first": random_layer(HIDDEN, self.features, 0.5, rng),
            "second": random_layer(HIDDEN, HIDDEN, 0.7, rng),
            "basis": random_layer(RANK, HIDDEN + self.features, 0.5, rng),
            "inner": random_layer(PARAMETER_HIDDEN, self.views, 0.7, rng),
            "deep": random_layer(PARAMETER_HIDDEN, PARAMETER_HIDDEN, 0.7, rng),
            "outer": random_layer(
                2 * RANK + 1 + self.size, PARAMETER_HIDDEN + self.views, 0.4, rng
            ),
            "last": np.column_stack([np.zeros((len(last), RANK)), last]),
        }
        weights["outer"][2 * RANK :] = 0
        weights["outer"][2 * RANK, -1] = 8
        if pull is not None:
            weights["outer"][2 * RANK + 1 :, PARAMETER_HIDDEN:][:, : pull.shape[1]] = pull
        return {name: value.astype(np.float32) for name, value in weights.items()}

    def laws(self, w: Weights, views: tf.Tensor, given: tf.Tensor) -> Laws:
        """From `views [·, blocks, draws]` and `given [·, steps, blocks, 1 or draws]`."""
        sizes = [self.features, self.size, self.size, self.size * self.timed, 1]
        past, location, log_scale, slopes, _ = tf.split(given, sizes)
        if self.size:
            location += sum(slopes[j :: self.timed] * views[j] for j in range(self.timed))

        def network(x: tf.Tensor, first: str, second: str, third: str) -> tf.Tensor:
            flat = tf.reshape(x, (x.shape[0], -1))
            hidden = silu(layer(w[first], flat))
            hidden += silu(layer(w[second], hidden))
            return tf.reshape(
                layer(w[third], tf.concat([hidden, flat], 0)), (w[third].shape[0], *axes(x)[1:])
            )

        of_beta = network(views, "inner", "deep", "outer")[:, None]
        gain, shift, works, pull = tf.split(of_beta, [RANK, RANK, 1, self.size])
        joint = network(past, "first", "second", "basis") * (1 + gain) + shift
        plain, bent = tf.split(joint, 2)
        both = tf.reshape(tf.concat([plain, silu(bent)], 0), (RANK, -1))
        out = self.split(layer(w["last"], both), axes(joint)[1:]) | {"works": works[None]}
        out["location"] += pull[None]
        return self.laws_of(out, location[None], log_scale[None])
