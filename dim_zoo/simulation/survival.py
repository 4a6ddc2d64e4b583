"""The chance that a simulation works.

A failure is an outcome, so p(x | β) = p(works | β) · p(x | works, β). The head learns the second
factor from the simulations that worked. This is the first: a logistic regression on β.

If failed trials were left out of the data, that factor drops out. But data still cannot come from a
β at which the simulator never works, so the regression then only rules those out.
"""

from __future__ import annotations

import warnings
from dataclasses import dataclass

import numpy as np
from scipy import special
from sklearn.linear_model import LogisticRegression

from dim_zoo.simulation.mixture import Mixture
from dim_zoo.simulation.polynomials import Basis, Points, best_basis, orthonormal
from dim_zoo.simulation.settings import NEVER_WORKS


@dataclass
class Survival:
    """log p(works | β) = log σ(basis(β) · coefficients)."""

    basis: Basis
    coefficients: np.ndarray
    counts: bool = True  # whether failing is evidence

    def __call__(self, points: Points) -> np.ndarray:
        chance = special.log_expit(self.basis(points) @ self.coefficients)
        return chance if self.counts else np.minimum(chance - np.log(NEVER_WORKS), 0)


def fit_survival(
    points: Points, worked: np.ndarray, tried: np.ndarray, local: Mixture, count_failures: bool
) -> Survival | None:
    """Fit to `worked` successes out of `tried` at each point; None if nothing failed."""
    if np.array_equal(worked, tried):
        return None
    counts = np.concatenate([worked, tried - worked])
    outcomes, seen = np.arange(len(counts)) < len(worked), counts > 0
    seen[[0, -1]] = True  # both outcomes must appear, if only with no weight

    def fit(basis: Basis) -> tuple[float, np.ndarray]:
        terms = basis(points)
        rotation = orthonormal(terms, tried / tried.sum())
        terms = terms @ rotation
        # The penalty is so slight that a sharp edge between working and failing stays sharp.
        model = LogisticRegression(C=1e8, fit_intercept=False, solver="newton-cholesky", tol=1e-7)
        with warnings.catch_warnings(action="ignore"):  # at such an edge it has no optimum
            model.fit(np.vstack([terms, terms])[seen], outcomes[seen], counts[seen])
        logits = terms @ model.coef_[0]
        cost = np.sum(tried * np.logaddexp(0, logits) - worked * logits)
        return cost + 2 * terms.shape[1], rotation @ model.coef_[0]

    return Survival(*best_basis(points, local, fit, most=min(len(points) // 8, 70)), count_failures)
