"""Polynomials in β, global or one to a mixture component, for regressions on simulations."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from dim_zoo.simulation.mixture import Mixture, fit_gaussian

MAX_DEGREE = 8
MAX_TERMS = 256


@dataclass
class Points:
    """Parameters both as β and as their natural values, each `[B, ·]`."""

    beta: np.ndarray
    values: np.ndarray

    def __len__(self) -> int:
        return len(self.beta)

    def __getitem__(self, index: np.ndarray | slice) -> Points:
        return Points(self.beta[index], self.values[index])

    @staticmethod
    def join(parts: list[Points]) -> Points:
        return Points(np.vstack([p.beta for p in parts]), np.vstack([p.values for p in parts]))


@dataclass
class Basis:
    """Monomials up to `degree` around each component of `frame`, weighted by its share.

    `natural` takes them in the parameters' own values, in which a likelihood stays smooth at a
    bound of the prior, and not in β.
    """

    frame: Mixture
    degree: int
    natural: bool = False

    def __len__(self) -> int:
        count, d = self.frame.means.shape
        return count * math.comb(d + self.degree, d)

    def __call__(self, points: Points) -> np.ndarray:
        """The terms at each point, `[B, len(self)]`."""
        position = points.values if self.natural else points.beta
        white = self.frame.whiten(position)
        terms: dict[tuple[int, ...], np.ndarray] = {(): self.frame.shares(position)}
        for degree in range(1, self.degree + 1):
            for axes in itertools.combinations_with_replacement(range(white.shape[1]), degree):
                terms[axes] = terms[axes[:-1]] * white[:, axes[-1]]
        return np.vstack(list(terms.values())).T


def best_basis[Fit](
    points: Points, local: Mixture, fit: Callable[[Basis], tuple[float, Fit]], most: int
) -> tuple[Basis, Fit]:
    """The basis, of at most `most` terms, whose `fit` has the least cost, and that fit."""
    tried: list[tuple[float, Basis, Fit]] = []
    for frame, natural in _frames(points, local):
        costs: list[float] = []
        for degree in range(1, MAX_DEGREE + 1):
            basis = Basis(frame, degree, natural)
            # Two more degrees are tried, since a symmetric function has no use for one of them.
            if tried and (len(basis) > min(most, MAX_TERMS) or np.argmin(costs or 0) < degree - 3):
                break
            cost, result = fit(basis)
            costs.append(cost)
            tried.append((cost, basis, result))
    return min(tried, key=lambda entry: entry[0])[1:]


def _frames(points: Points, local: Mixture) -> Iterator[tuple[Mixture, bool]]:
    yield fit_gaussian(points.beta), False
    if points.values.shape == points.beta.shape and not np.array_equal(points.values, points.beta):
        yield fit_gaussian(points.values), True
    if len(local.weights) > 1:
        yield local, False


def orthonormal(terms: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The matrix U for which the columns of `terms @ U` are orthonormal under `weights`."""
    gram = (terms.T * weights) @ terms
    sizes = np.sqrt(np.diag(gram)) + 1e-300
    return inverse_root(gram / sizes / sizes[:, None], 1e-13) / sizes[:, None]


def inverse_root(covariance: np.ndarray, cutoff: float) -> np.ndarray:
    """W with WᵀΣW = I, without the directions whose variance is under `cutoff` of the largest."""
    variances, axes = np.linalg.eigh(covariance)
    keep = variances > cutoff * variances.max(initial=0)
    return axes[:, keep] / np.sqrt(variances[keep])
