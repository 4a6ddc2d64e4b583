"""The VAE's p(x | z) for a table: a softmax for each choice, and for each number a mixture of
logistic laws of its score, summed over the interval that the number stands for."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from dim_zoo.layers import tensor_units
from dim_zoo.layers.table_units import Evidence, TableUnits

PARTS = 3
HIDDEN_ROWS = 0.25
"""In training, this share of the rows has fields hidden, to teach the encoder about gaps."""
LOG_SCALES = (-6.0, 2.0)
LOGIT_LIMIT = 20.0
UNSEEN_SHARE = 1e-12


class TableLikelihood:
    """The methods are those of `PixelLikelihood`. A field that is unknown adds nothing."""

    def __init__(self, units: TableUnits) -> None:
        self.units = units
        self.numbers, self.levels = len(units.fields.numeric), len(units.fields.choice)
        self.input_size = units.size + self.numbers + self.levels
        self.output_size = 3 * PARTS * self.numbers + self.levels

    def read(self, x: np.ndarray) -> tuple[np.ndarray, ...]:
        return tuple(self.units.read(x))

    def log_jacobian(self, x: np.ndarray) -> np.ndarray | float:
        return -self.units.log_cell_sizes(x)

    def scale(self, flat: Any) -> tf.Tensor:
        return self._inputs(self.units.evidence(self.units.extend(flat)))

    def observe(
        self, batch: tuple[tf.Tensor, ...], seed: tf.Tensor, training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
        start, width, allowed = batch
        if training:
            sizes = [1, self.numbers, len(self.units.fields.counts)]
            uniform = tf.random.stateless_uniform((tf.shape(start)[0], sum(sizes)), seed)
            row, numbers, choices = tf.split(uniform, sizes, 1)
            rate = tf.square(tf.nn.relu(1 - row / HIDDEN_ROWS))
            start, width = (tf.where(numbers < rate, 0.0, part) for part in (start, width))
            allowed |= self.units.each_level(choices) < rate
        target = tf.concat([start, width, tf.cast(allowed, tf.float32)], 1)
        return self._inputs(Evidence(start, width, allowed)), target

    def _inputs(self, evidence: Evidence) -> tf.Tensor:
        """A number for each column, which numbers are unknown, and what is known of levels."""
        units, share = self.units, tf.cast(self.units.share.value, tf.float32)
        chances = self._normalised(tf.where(evidence.allowed, share + UNSEEN_SHARE, 0.0)) - share
        middle = tensor_units.tame(evidence.start + evidence.width / 2)
        columns = units.join(
            middle, chances / np.float32(units.fields.counts[units.fields.choice] / 2)
        )
        return tf.concat([columns, tf.cast(evidence.width == 0, tf.float32), chances], 1)

    def _normalised(self, weights: tf.Tensor) -> tf.Tensor:
        return weights / self.units.each_level(self.units.totals(weights))

    def _parameters(self, output: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor, tf.Tensor]:
        """The parts' log weights, centres and log scales `[..., PARTS, numbers]`; levels' odds."""
        *parts, logits = tf.split(output, [PARTS * self.numbers] * 3 + [self.levels], -1)
        shape = tf.concat([tf.shape(output)[:-1], [PARTS, self.numbers]], 0)
        weight, centre, scale = (tf.reshape(part, shape) for part in parts)
        centre += np.linspace(-0.3, 0.3, PARTS, dtype=np.float32)[:, None]
        odds = tf.exp(LOGIT_LIMIT * tf.tanh(logits / LOGIT_LIMIT))
        odds *= tf.cast(self.units.share.value, tf.float32) + UNSEEN_SHARE
        weight -= tf.reduce_logsumexp(weight, -2, True)
        return weight, centre, tf.clip_by_value(scale - 1.5, *LOG_SCALES), odds

    def log_prob(self, target: tf.Tensor, output: tf.Tensor) -> tf.Tensor:
        start, width, allowed = tf.split(target, [self.numbers, self.numbers, self.levels], -1)
        log_weight, centre, log_scale, odds = self._parameters(output)
        known, sharpness = width > 0, tf.exp(-log_scale)
        a = (start[..., None, :] - centre) * sharpness
        span = tf.where(known, width, 1.0)[..., None, :] * sharpness
        # σ(a + span) − σ(a) as a product, which stays exact for an interval of any width.
        parts = tf.math.log(-tf.math.expm1(-span)) - tf.nn.softplus(a) - tf.nn.softplus(-a - span)
        numbers = tf.where(known, tf.reduce_logsumexp(log_weight + parts, -2), 0.0)
        choices = tf.math.log(self.units.totals(odds * allowed)) - tf.math.log(
            self.units.totals(odds)
        )
        return tf.reduce_sum(numbers, -1) + tf.reduce_sum(choices, -1)

    def mean(self, output: tf.Tensor) -> tf.Tensor:
        """Each number at its mean score, each indicator's chance, and the likeliest text."""
        log_weight, centre, _, odds = self._parameters(output)
        numbers = self.units.numbers(tf.reduce_sum(tf.exp(log_weight) * centre, -2), False)
        chances = tf.where(self.units.fields.named, self.units.best(odds), self._normalised(odds))
        return self.units.join(numbers, chances)

    def draw(
        self, output: tf.Tensor, rng: np.random.Generator, allowed: Any = True
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Numbers drawn from p(x | z), and the chances of the levels among those `allowed`."""
        log_weight, centre, log_scale, odds = map(np.asarray, self._parameters(output))
        part = np.argmax(log_weight + rng.gumbel(size=centre.shape), 1, keepdims=True)
        centre, log_scale = (np.take_along_axis(a, part, 1)[:, 0] for a in (centre, log_scale))
        numbers = self.units.numbers(rng.logistic(centre, np.exp(log_scale)))
        seen = np.where(self.units.share.numpy() > 0, 1, np.float32(UNSEEN_SHARE))
        return numbers, self._normalised(odds * seen * allowed)

    def sample(
        self, output: tf.Tensor, rng: np.random.Generator, allowed: Any = True, gaps: bool = True
    ) -> np.ndarray:
        numbers, chances = self.draw(output, rng, allowed)
        levels = self.units.best(chances / rng.standard_exponential(chances.shape, np.float32))
        return self.units.join(numbers, levels, gaps).numpy()

    def guess(
        self, outputs: np.ndarray, allowed: np.ndarray, rng: np.random.Generator, draw: bool
    ) -> np.ndarray:
        """Rows with no gaps, from outputs `[B, S, ...]` at draws of z from their posteriors."""
        rows, count = outputs.shape[:2]
        if draw:
            chosen = outputs[np.arange(rows), rng.integers(count, size=rows)]
            return self.sample(chosen, rng, allowed, gaps=False)
        outputs = outputs.reshape(rows * count, -1)
        numbers, chances = (
            tf.reduce_mean(tf.reshape(part, (rows, count, part.shape[1])), 1)
            for part in self.draw(outputs, rng, allowed.repeat(count, 0))
        )
        return self.units.join(self.units.round(numbers), self.units.best(chances)).numpy()
