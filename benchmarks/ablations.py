"""What being implicit adds to each family: python -m benchmarks.ablations [PART ...]"""

from __future__ import annotations

import itertools

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

import dim_zoo as dz
from benchmarks import words
from benchmarks.bayesian_network import Softmax
from benchmarks.fashion import run_parts
from benchmarks.table_scores import detection
from benchmarks.tables import halves

SEEDS = (1, 2, 3)


def vae() -> None:
    """On a ring, y given x has two modes and the mean 0: the error of its imputed value."""
    for implicit, seed in itertools.product((True, False), SEEDS):
        rng = np.random.default_rng(seed)
        angle = rng.uniform(0, 2 * np.pi, 4000)
        ring = pd.DataFrame({"x": np.cos(angle), "y": np.sin(angle)})
        ring += rng.normal(0, 0.02, ring.shape)
        model = dz.DeepImplicitVAE(implicit=implicit, seed=seed)
        model.fit(ring[:3000], verbose=0)
        error = np.sqrt(np.mean(model.impute(ring[3000:].assign(y=np.nan)).y ** 2))
        nats = model.log_likelihood(ring[3000:], 256).mean()
        print(f"{implicit=}: error {error:.3f}, log-likelihood {nats:.3f}", flush=True)


class IdleHead(keras.callbacks.Callback):
    """Keeps a head at its first weights, where it says nothing."""

    def on_train_begin(self, logs=None) -> None:
        self.model.head_speed = 0.0


def gan() -> None:
    """Detection of synthetic `diamonds` when the energy distance alone trains the generator."""
    for seed in SEEDS:
        train, test = halves("diamonds", seed)
        model = dz.ImplicitPriorGAN(seed=seed)
        model.fit(train, verbose=0, callbacks=[IdleHead()])
        print(f"no head: {detection(test, model.sample(len(test))):.3f}", flush=True)


class Gaussian(keras.layers.Layer):
    """A Normal likelihood with a mean and a spread for each row, in the place of the head."""

    size, log_contrast = 3, 0.0

    def call(self, outputs: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        spread = tf.nn.softplus(outputs[:, 2:]) + 1e-3
        return tf.reduce_sum(
            -tf.square((y - outputs[:, 1:2]) / spread) / 2 - tf.math.log(spread), 1
        )

    def draw(self, outputs: tf.Tensor, seeds) -> tf.Tensor:
        spread = tf.nn.softplus(outputs[:, 2:]) + 1e-3
        return outputs[:, 1:2] + spread * seeds.normal(tf.shape(spread))

    def widened(self, outputs: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
        return outputs

    def contrast(self, outputs: tf.Tensor, seeds) -> tf.Tensor:
        return tf.zeros(())


class GaussianRegressor(dz.BayesianGAN):
    """The same network, prior and schedule."""

    def outcome(self, classes, targets):
        return Gaussian()


def regressor() -> None:
    """Draws of y given x = y² + noise: the share that could have given x, and the CRPS."""
    for family, seed in itertools.product((dz.BayesianGAN, GaussianRegressor), SEEDS):
        rng = np.random.default_rng(seed)
        y = rng.uniform(-2, 2, 3000)
        x = (y**2 + rng.normal(0, 0.1, len(y)))[:, None]
        model = family(seed=seed)
        model.fit(x[:2000], y[:2000], verbose=0)
        drawn = model.sample(x[2000:], 200).reshape(200, -1)
        valid = np.mean(np.abs(drawn**2 - x[2000:, 0]) < 0.3)
        crps = np.abs(drawn - y[2000:]).mean() - np.abs(np.diff(drawn, axis=0)).mean() / 2
        print(f"{family.__name__}: valid {valid:.3f}, CRPS {crps:.3f}", flush=True)


class SoftmaxRNN(dz.ImplicitRNN):
    """The same network and counts, trained by the likelihood of a softmax."""

    def build_networks(self, **layout) -> None:
        super().build_networks(**layout)
        self.ratio_head = Softmax(1 + len(layout["alphabet"]))

    def head_loss(self, batch, seeds, training) -> tf.Tensor:
        return tf.zeros(())


def rnn() -> None:
    """Bits a character on held-out words, with a softmax."""
    for seed in SEEDS:
        train, test = words.split(8000, seed)
        model = SoftmaxRNN(seed=seed)
        model.fit(train, verbose=0)
        loss = model.evaluate(test, verbose=0, return_dict=True)["log_loss"]
        print("softmax:", words.bits(-loss * len(test), test), flush=True)


if __name__ == "__main__":
    run_parts(__doc__, vae, gan, regressor, rnn)
