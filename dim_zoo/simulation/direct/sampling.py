"""Draws of a posterior whose likelihood is a sum of very many terms.

Such a posterior is so narrow that the log likelihood is a low polynomial across it. So a part of
the terms locates it, and a few hundred whole sums then fix the polynomial, which is sampled in
their place. If no polynomial fits, the whole sum is sampled.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from dim_zoo.simulation.amortised.head import DRAWS
from dim_zoo.simulation.amortised.sampling import Factors, Located
from dim_zoo.simulation.mixture import Mixture, fit_gaussian, fit_mixture, least_variance
from dim_zoo.simulation.polynomials import Basis, Points
from dim_zoo.simulation.smc import LogDensity

PASSES, TOLERANCE = 12, 0.1
"""The polynomial is fitted at most so many times, until it is this close in nats."""
GROWTH = 4
"""A pass whose polynomial is rough raises the likelihood's power only this many times."""
Locate = Callable[[Factors, float, Mixture, Generator], Located]


@dataclass(frozen=True)
class Terms:
    """The `total` of `count` terms, the sum of a `part` with this `share`, and the prior."""

    total: LogDensity
    part: LogDensity
    prior: LogDensity
    count: int
    share: float

    def factors(self, likelihood: LogDensity) -> Factors:
        return lambda beta: (likelihood(beta), self.prior(beta))

    def with_extra(self, extra: LogDensity) -> Terms:
        """These terms, and one more."""
        return replace(
            self,
            total=lambda beta: self.total(beta) + extra(beta),
            part=lambda beta: self.part(beta) + self.share * extra(beta),
        )


def draws(
    terms: Terms,
    power: float,
    start: Mixture,
    n: int,
    rng: Generator,
    locate: Locate = Located.find,
) -> np.ndarray:
    """`n` draws of prior · likelihood^power, which `start` covers."""
    if terms.share < 1:
        # However the whole is tempered, the part counts for no more than its own terms.
        reached = min(power, 0.7 * terms.share)
        rough = locate(terms.factors(terms.part), reached / terms.share, start, rng)
        if (found := _by_polynomial(terms, reached, power, rough.particles, n, rng)) is not None:
            return found
        start = Mixture.join([fit_mixture(rough.particles, rng).with_tails(), start], [0.9, 0.1])
    return locate(terms.factors(terms.total), power, start, rng).draws(n, start, rng)


def _by_polynomial(
    terms: Terms, reached: float, power: float, particles: np.ndarray, n: int, rng: Generator
) -> np.ndarray | None:
    """From `particles` at about the power that has been `reached`; None if no polynomial fits."""
    if fit_mixture(particles, rng).modes() is not None:
        return None
    size = particles.shape[1]
    for _ in range(PASSES):
        frame = fit_gaussian(particles)
        basis, wide = Basis(frame, 4 if size <= 4 else 3 if size <= 8 else 2), frame.with_tails(0.5)
        beta = wide.sample(DRAWS * -(-3 * len(basis) // DRAWS), rng)
        beta = beta[np.isfinite(terms.prior(beta))]
        if len(beta) < 2 * len(basis) or not np.isfinite(values := terms.total(beta)).all():
            return None
        design, values = basis(Points(beta, beta)), values - values.max()
        coefficients = np.linalg.lstsq(design, values)[0]
        error = np.linalg.norm(values - design @ coefficients) / (len(beta) - len(basis)) ** 0.5

        def polynomial(
            beta: np.ndarray,
            basis: Basis = basis,
            wide: Mixture = wide,
            w: np.ndarray = coefficients,
        ) -> np.ndarray:
            return np.where(wide.covers(beta), basis(Points(beta, beta)) @ w, -np.inf)

        reached = min(power, max(GROWTH * reached, 1 / (error + 1e-12)))
        found = Located.find(terms.factors(polynomial), reached, wide, rng)
        particles = found.draws(max(n, 1024), wide, rng)
        white = frame.whiten(particles)[0]
        if reached == power and np.mean(white**2) < 1.6:  # it lies where the polynomial was fitted
            if power * error < TOLERANCE:
                return particles[:n]
            if least_variance(white) > 0.5:
                return None
    return None
