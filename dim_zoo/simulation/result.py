"""What a simulator model's fit found, and the draws, mode and density that follow from it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from dim_zoo.simulation.heads.reader import HeadReader
from dim_zoo.simulation.locals import LocalPosterior
from dim_zoo.simulation.misspecification import Misfit
from dim_zoo.simulation.mixture import Mixture
from dim_zoo.simulation.posterior import Likelihood, particle_count
from dim_zoo.simulation.settings import UNSEEN
from dim_zoo.simulation.smc import LogDensity, maximise, move


@dataclass
class Report:
    """What a fit used. `effective_observations` is N, less what simulation noise has cost.

    `simulations` are those that the fit ran, `stored` those that it was given, and `failed` counts
    in both. `beyond_table` is the share of the posterior where a table alone has no rows.
    """

    observations: int
    simulations: int
    failed: int
    effective_observations: float
    stored: int = 0
    beyond_table: float = 0.0


@dataclass
class Result:
    """The corrected likelihood, particles of its posterior, and the checks on it."""

    likelihood: Likelihood
    particles: np.ndarray
    guide: Mixture  # fitted to the particles; it proposes Metropolis steps
    report: Report
    misfit: Misfit
    locals: LocalPosterior | None

    def draws(self, n: int, head: HeadReader, rng: np.random.Generator) -> np.ndarray:
        """`n` draws of β: the particles, moved until they are fresh."""
        density = self.likelihood.posterior(head)
        size, draws = len(self.particles), []
        for start in range(0, n, size):
            points = rng.permutation(self.particles)[: max(min(size, n - start), 64)]
            draws.append(move(points, density, self.guide, rng, moves=4))
        return np.vstack(draws)[:n]

    def mode(self, head: HeadReader) -> np.ndarray:
        """The β at which the density of the user's values is greatest."""
        return maximise(self.likelihood.posterior(head, jacobian=False), self.particles)

    def log_density(self, head: HeadReader) -> LogDensity:
        """The normalised density of β, whose constant comes from importance sampling."""
        density, guide = self.likelihood.posterior(head), self.guide.with_tails(0.1)
        beta = guide.sample(8 * particle_count(self.particles.shape[1]), np.random.default_rng(0))
        log_q = guide.log_prob(beta) - beta.shape[1] * np.log(2 * np.pi) / 2
        constant = special.logsumexp(density(beta) - log_q) - np.log(len(beta))
        return lambda beta: np.logaddexp(
            np.log1p(-UNSEEN) + density(beta) - constant, np.log(UNSEEN) + head.prior.at(beta)[1]
        )
