"""Counts that change by reactions: Gillespie's (1977) exact method, with leaps for large counts.

A reaction is *critical* while it changes a count under `LARGE`, and then fires one event at a time,
at its exact waiting time (Cao, Gillespie and Petzold, 2005). The others fire a Poisson number of
times in each leap, at their rates in its middle. A leap turns over at most `TURNOVER` of any count.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from dim_zoo.dynamics.equations import State
from dim_zoo.dynamics.noise import normal

LARGE, TURNOVER = 100.0, 0.08
MAX_EVENTS = 200_000
"""A series that needs more events and leaps than this between two times has failed."""
SMALL_MEAN, SMALL_TERMS = 6.0, 24


@dataclass(frozen=True)
class Network:
    """`changes [R, D]` of the counts, and `rates(t, counts) [R, B]`, for R reactions.

    The rates read t at the middles of equal `pieces` of a span, or of pieces no longer than `step`.
    """

    changes: np.ndarray
    rates: Callable[[tf.Tensor, State], tf.Tensor]
    pieces: int
    step: float | None

    def cross(
        self, start: tf.Tensor, span: tf.Tensor, x: State, stream: tf.Tensor, seed: tf.Tensor
    ) -> tuple[State, tf.Tensor]:
        """The counts after `span`, and the next unused stream. Counts are in float64."""
        changes, (reactions, size) = tf.constant(self.changes.T, tf.float64), self.changes.shape
        sizes, zero = tf.abs(changes), tf.zeros((), tf.float64)

        piece = span / (tf.maximum(tf.math.ceil(span / self.step), 1) if self.step else self.pieces)

        def rates(t: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
            return self.rates(t, tuple(tf.unstack(counts, size)))

        def event(stream: tf.Tensor, left: tf.Tensor, counts: tf.Tensor) -> tuple:
            z = normal([reactions + 2, tf.size(left)], seed, stream)
            u = tf.math.erfc(-z / 2**0.5) / 2
            z, u, pause = (tf.cast(a, tf.float64) for a in (z, u, -tf.math.log(u[-1]) + 1e-9))
            later = tf.nn.relu(tf.math.ceil(tf.math.divide_no_nan(left, piece) - 1e-9) - 1)
            t, longest = start + span - (later + 0.5) * piece, left - later * piece
            now = rates(t, counts)
            small = tf.cast(counts < LARGE, tf.float64)
            critical = _times(tf.transpose(sizes), small) > 0
            exact, leaping = tf.where(critical, now, zero), tf.where(critical, zero, now)

            leap = TURNOVER / tf.reduce_max(_times(sizes, leaping) / tf.maximum(counts, 1), 0)
            totals = _times(tf.constant(np.tri(reactions)), exact)
            wait = pause / totals[-1]
            taken = tf.minimum(tf.minimum(leap, wait), longest)
            passed = tf.cast((totals > u[-2] * totals[-1]) & (wait <= taken), tf.float64)
            fired = passed - tf.pad(passed[:-1], [[1, 0], [0, 0]])

            # The leap's own noise moves its middle too, which damps the variance as it should be.
            # That ties the mean to z, and the last term takes off the drift that this would add.
            expected, noise = leaping * taken, tf.sqrt(leaping * taken) * z[:-2]
            plain, moved = (
                tf.where(critical, zero, rates(t, counts + _times(changes, guess) / 2)) * taken
                for guess in (expected, expected + noise)
            )
            mean = tf.nn.relu(moved - (tf.sqrt(moved) - tf.sqrt(plain)) * z[:-2])
            single = (tf.cast(a, tf.float32) for a in (mean, z[:-2], u[:-2]))
            fired += tf.cast(poisson(*single), tf.float64)
            new = tf.maximum(counts + _times(changes, fired), 0)
            sound = tf.reduce_all(now >= 0, 0) & tf.reduce_all(new < 2.0**53, 0)
            new = tf.where(sound, tf.where(left > 0, new, counts), np.nan * counts)
            return stream + 1, tf.where(sound, left - taken, zero), new

        stream, left, counts = tf.while_loop(
            lambda _, left, __: tf.reduce_any(left > 0),
            event,
            (stream, span, tf.stack(x)),
            maximum_iterations=MAX_EVENTS,
        )
        return tuple(tf.unstack(tf.where(left > 0, np.nan * counts, counts), size)), stream


def poisson(mean: tf.Tensor, z: tf.Tensor, u: tf.Tensor) -> tf.Tensor:
    """The Poisson quantile at u = Φ(z), with no rejection loop for a batch to wait on.

    A small mean sums its chances, and a large one takes the expansion of Giles (2016).
    """
    chance = total = tf.exp(-mean)
    few = tf.zeros_like(mean)
    for k in range(1, SMALL_TERMS):
        few += tf.cast(u > total * (1 + 1e-6), mean.dtype)  # rounding may keep the sum under 1
        chance *= mean * (1 / k)
        total += chance
    root = tf.sqrt(tf.maximum(mean, SMALL_MEAN))
    many = mean + root * z + (2 + z * z) / 6 - z * (2 + z * z) / (72 * root)
    return tf.where(mean < SMALL_MEAN, few, tf.maximum(tf.floor(many), 0))


def _times(matrix: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
    """A small matrix times `[·, B]`, in a form that XLA fuses with its neighbours."""
    return tf.add_n([matrix[:, j, None] * columns[j] for j in range(matrix.shape[1])])
