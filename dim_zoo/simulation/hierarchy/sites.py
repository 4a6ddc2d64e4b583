"""Each group's likelihood as a Gaussian in β, a *site*, as in expectation propagation.

A site times a Gaussian like the population is close to p(β_g | φ, x_g) at any φ, whether the data
or the population say more. So the standardised z_g in β_g = mean(φ) + root(φ)⁻ᵀ z_g hardly depend
on φ, and neither a small spread nor a large group makes the funnel that hierarchies are known for.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from dim_zoo.simulation.hierarchy.population import Population
from dim_zoo.simulation.mixture import Mixture

LEAST_INFORMATION = 0.01
"""In no direction does a site hold less than this share of its group's posterior precision."""


@dataclass
class Frame:
    """The Gaussian of each group's own numbers at each φ. `root` is that of its precision."""

    mean: tf.Tensor
    root: tf.Tensor

    @property
    def log_volume(self) -> tf.Tensor:
        return -tf.reduce_sum(tf.math.log(tf.linalg.diag_part(self.root)), 2)

    def place(self, z: tf.Tensor) -> tf.Tensor:
        return self.mean + tf.linalg.triangular_solve(self.root, z[..., None], adjoint=True)[..., 0]


@dataclass
class Sites:
    """exp(shift · β − βᵀ precision β / 2) for each group."""

    population: Population
    precision: np.ndarray  # [G, d, d]
    shift: np.ndarray  # [G, d]

    @classmethod
    def from_posteriors(
        cls, population: Population, means: np.ndarray, roots: np.ndarray, base: Mixture
    ) -> Sites:
        """Divide each group's posterior by those parts of the `base` prior that are replaced."""
        replaced = population.is_pooled | population.is_shared
        prior = replaced / np.sum(base.roots[0] ** 2, 1)
        left, axes = np.linalg.eigh(np.eye(len(prior)) - roots.mT * prior @ roots)
        axes = np.linalg.solve(roots.mT, axes)
        precision = axes * left.clip(LEAST_INFORMATION)[:, None] @ axes.mT
        shift = np.einsum("gij,gj->gi", precision, means) + prior * (means - base.means[0])
        return cls(population, precision, shift)

    def frame(self, values: Mapping[str, tf.Tensor], groups: tf.Tensor) -> Frame:
        """For these groups, at C values of φ."""
        population, own = self.population, self.population.own
        centre, tightness = population.gaussian(values)
        rows = self.precision[:, own]
        within, across, shift = (
            tf.gather(array, groups)
            for array in (rows[:, :, own], rows[:, :, population.is_shared], self.shift[:, own])
        )
        pull = shift[:, None] + tightness * centre
        if population.shared:
            pull -= tf.einsum("gks,cs->gck", across, population.shared_beta(values))
        root = tf.linalg.cholesky(within[:, None] + tf.linalg.diag(tightness))
        return Frame(tf.linalg.cholesky_solve(root, pull[..., None])[..., 0], root)

    def log_evidence(self, phi: tf.Tensor, groups: np.ndarray) -> tf.Tensor:
        """About Σ_g log p(x_g | φ) up to a constant, `[C]`, with all densities as Gaussians."""
        population, values = self.population, self.population.values(phi)
        frame, (centre, tightness) = self.frame(values, groups), population.gaussian(values)
        beta = population.whole(values, frame.mean)
        slopes = self.shift[groups, None] - tf.matmul(beta, self.precision[groups]) / 2
        pooled = tf.math.log(tf.where(tightness > 0, tightness, 1))
        pooled -= tightness * tf.square(frame.mean - centre)
        each = tf.reduce_sum(beta * slopes, 2) + tf.reduce_sum(pooled, 2) / 2 + frame.log_volume
        return tf.reduce_sum(each, 0)
