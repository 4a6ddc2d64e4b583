"""The odds between the likely values of discrete parameters, measured on fresh simulations.

Those odds rest on the sum of the head's error at two points, and no width can absorb it. So the
simulator is run at the best β within each likely cell, a classifier of those runs gives their log
likelihoods, and each cell is raised or lowered to agree.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.random import Generator
from scipy import special

from dim_zoo.simulation.budget import Budget
from dim_zoo.simulation.cells import Cells
from dim_zoo.simulation.experiment import Experiment
from dim_zoo.simulation.heads.reader import HeadReader
from dim_zoo.simulation.mixture import Mixture, fit_gaussian, fit_mixture
from dim_zoo.simulation.odds import Odds, log_odds
from dim_zoo.simulation.posterior import Likelihood
from dim_zoo.simulation.settings import CELL_REACH, CELL_SHARE, CELL_TEMPERING, MAX_CELLS
from dim_zoo.simulation.smc import maximise


class Levels:
    """The likely cells of a posterior, found at a tempered one so that no near rival is missed."""

    def __init__(
        self, likelihood: Likelihood, head: HeadReader, particles: np.ndarray, rng: Generator
    ) -> None:
        self.likelihood, self.head, self.rng, self.count = likelihood, head, rng, len(particles)
        wide = likelihood.as_if(CELL_TEMPERING * likelihood.observations)
        draws = wide.sample(head, 2048, rng)
        values, index, counts = np.unique(
            head.prior.cells(draws), return_inverse=True, return_counts=True, axis=0
        )
        likely = np.argsort(-counts)[:MAX_CELLS]
        likely = likely[: max(np.sum(counts[likely] >= 2 * draws.shape[1] + 4), 1)]
        self.values, self.draws = values[likely], [draws[index.ravel() == k] for k in likely]
        own = (head.prior.cells(particles)[:, None] == self.values).all(2)
        self.shares = own.mean(0)
        # The mass that the head's error could move, which sets how many simulations are worthwhile.
        self.stake = min(1 - counts[likely[0]] / len(draws), 4 * (1 - self.shares.max()) + 0.02)
        parts = [fit_gaussian(draws), *map(fit_gaussian, self.draws)]
        self.spread = Mixture.join(parts, [1] * len(parts))

    def guide(self, particles: np.ndarray) -> Mixture:
        """A proposal that reaches every likely cell, even one too rare to hold a particle."""
        narrow = replace(self.spread, roots=np.sqrt(2 * CELL_TEMPERING) * self.spread.roots)
        return Mixture.join([fit_mixture(particles, self.rng), narrow], [0.6, 0.4])

    def measured(
        self, experiment: Experiment, budget: Budget, count_failures: bool
    ) -> tuple[Likelihood, np.ndarray] | None:
        """The likelihood with its levels, and draws of it; None if they cannot or need not be."""
        head, rng, count = self.head, self.rng, len(self.values)
        rows = budget.cell_rows(count, self.stake, experiment.used)
        if count < 2 or self.shares.sum() < CELL_SHARE or not rows:
            return None
        best = np.stack([self._best(*cell) for cell in zip(self.values, self.draws, strict=True)])
        if (odds := self._odds(best, rows, experiment, budget, count_failures)) is None:
            return None
        # One rare observation can carry the odds, and only more simulations show how rare it is.
        close = odds.sums > np.log(CELL_REACH)
        if (odds.beyond & close).any():
            more = budget.cell_rows(count, np.inf, experiment.used)
            if more > 2 * rows:
                odds = self._odds(best, more, experiment, budget, count_failures) or odds
        levels = odds.sums - (self.likelihood.posterior(head)(best) - head.prior.at(best)[1])
        levels -= np.average(levels, weights=self.shares)  # other cells keep their odds on these
        allowed = self.likelihood.cells.allowed if self.likelihood.cells else []
        cells = Cells(allowed, self.values, levels / self.likelihood.observations)
        likelihood = replace(self.likelihood, cells=cells)
        return likelihood, likelihood.sample(head, self.count, rng, self.spread.with_tails())

    def _odds(
        self,
        best: np.ndarray,
        rows: int,
        experiment: Experiment,
        budget: Budget,
        count_failures: bool,
    ) -> Odds | None:
        """The data's odds between these β, from `rows` simulations at each; None if most fail."""
        head, rng = self.head, self.rng
        experiment.progress.begin("Calibration", len(best) * rows + budget.check_rows, 0)
        like = rng.integers(len(experiment), size=rows)
        # With common random numbers, much of the noise cancels between cells.
        seed = int(rng.integers(2**62))
        samples = [
            experiment.sample_at(beta, like, count_failures, np.random.default_rng(seed))
            for beta in best
        ]
        if min(len(sample.rows) for sample in samples) < rows / 20:
            return None
        points = head.points(best)

        def hints(rows: np.ndarray) -> np.ndarray:
            ratios = head.log_ratio(head.encoding(rows), points)
            return special.log_softmax(ratios, 1).clip(-20)

        observed, kinds = experiment.observed(slice(None)), head.classifier.embedding.shapes.kinds
        return log_odds(samples, observed, kinds, head.features, hints, rng)

    def _best(self, values: np.ndarray, draws: np.ndarray) -> np.ndarray:
        prior, density = self.head.prior, self.likelihood.posterior(self.head)

        def within(beta: np.ndarray) -> np.ndarray:
            inside = (prior.cells(beta) == values).all(1)
            return np.where(inside, density(prior.centres(beta)), -np.inf)

        return prior.centres(maximise(within, draws)[None])[0]
