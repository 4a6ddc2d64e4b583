"""Calibration that keeps the head's shape: r′(x, β) = τ · r(x, β) + c(β).

Summed over N observations, the part of the head's error that is the same for every x grows as N,
and the rest as √N. The polynomial c takes away the first, and the temperature τ answers for the
second. Both are fitted by the contrastive log loss, on fresh simulations near the posterior.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from dim_zoo.simulation.mixture import Mixture, fit_gaussian
from dim_zoo.simulation.polynomials import Basis, Points, orthonormal
from dim_zoo.simulation.settings import TEMPERATURE_SPREAD

ROWS_PER_TERM, MAX_TERMS = 60, 100
"""c has the highest degree, up to 3, that leaves this many simulations for each term."""
TRUSTED_SHARE = 0.95
"""c counts in full over this share of the simulations, those of the least leverage."""


@dataclass
class Tilt:
    """τ, and c(β) = terms(β) @ coefficients."""

    temperature: float
    basis: Basis
    centre: np.ndarray  # with `rotation`, this makes the basis orthonormal over the simulations
    rotation: np.ndarray
    reach: float  # the leverage beyond which c fades
    coefficients: np.ndarray
    covariance: np.ndarray  # of the coefficients, from the noise of the simulations

    def terms(self, points: Points) -> np.ndarray:
        """The basis. It fades away from the simulations, where a polynomial could be anything."""
        terms = (self.basis(points) - self.centre) @ self.rotation
        return terms * (self.reach / np.maximum(np.sum(terms**2, 1, keepdims=True), self.reach))

    def __call__(self, log_ratio: np.ndarray, points: Points) -> np.ndarray:
        return self.temperature * log_ratio + self.terms(points) @ self.coefficients

    def error(self, points: Points, observations: float) -> float:
        """`posterior.head_error` for what is left, at draws as if of that many observations."""
        spread = np.atleast_2d(np.cov(self.terms(points).T))
        return float(observations * np.sum(spread * self.covariance) / points.beta.shape[1])

    def faded(self, share: float) -> Tilt:
        """This share of the way from the head as it was."""
        return replace(
            self,
            temperature=1 + share * (self.temperature - 1),
            coefficients=share * self.coefficients,
            covariance=share**2 * self.covariance,
        )


def fit_tilt(pairs: np.ndarray, points: Points, local: Mixture) -> Tilt:
    """Fit to log ratios `[groups, G, G]` of every x against every β of its group.

    `points` are those β in order. If the mixture `local` has separate modes, each gets a level and
    a slope of its own.
    """
    (groups, size), most = pairs.shape[:2], len(points) / ROWS_PER_TERM
    whole, modes = fit_gaussian(points.beta), local.modes()
    frame = modes if modes and len(Basis(modes, 1)) <= most else whole
    basis = Basis(
        frame, max(k for k in (1, 2, 3) if k == 1 or len(Basis(frame, k)) <= min(most, MAX_TERMS))
    )
    terms = basis(points)
    terms -= (centre := terms.mean(0))
    rotation = orthonormal(terms, np.full(len(terms), 1 / len(terms)))
    terms = (terms @ rotation).reshape(groups, size, -1)
    pairs = (pairs - np.einsum("gii->gi", pairs)[..., None]).clip(-50, 50).astype(np.float64)

    def logits(w: np.ndarray) -> np.ndarray:
        return w[0] * pairs + (terms @ w[1:])[:, None]

    def loss(w: np.ndarray) -> float:
        penalty = ((w[0] - 1) / TEMPERATURE_SPREAD) ** 2 / 2
        return special.logsumexp(logits(w), 2).sum() - np.sum(terms @ w[1:]) + penalty

    w = np.eye(1 + terms.shape[2])[0]
    for _ in range(12):  # Newton's method
        chances = special.softmax(logits(w), 2)
        weighted = chances * pairs
        means = np.concatenate([weighted.sum(2, keepdims=True), chances @ terms], 2)
        gradients = means.sum(1) - np.insert(terms.sum(1), 0, 0, axis=1)
        flat, means = terms.reshape(len(points), -1), means.reshape(len(points), -1)
        hessian = 1e-3 * np.eye(len(w)) - means.T @ means
        hessian[0, 0] += np.sum(weighted * pairs) + TEMPERATURE_SPREAD**-2
        hessian[0, 1:] = hessian[1:, 0] = hessian[0, 1:] + weighted.sum(1).ravel() @ flat
        hessian[1:, 1:] += (flat.T * chances.sum(1).ravel()) @ flat
        gradient = gradients.sum(0) + np.eye(len(w))[0] * (w[0] - 1) / TEMPERATURE_SPREAD**2
        step = np.linalg.solve(hessian, gradient)
        while step @ gradient > 1 and loss(w - step) > loss(w):
            step /= 2
        w = w - step
        if step @ gradient < 1e-3:
            break
    # The β of a group are its own contrasts, so only the sandwich formula gives the noise.
    influence = np.linalg.solve(hessian, gradients.T)[1:]
    covariance = influence @ influence.T * groups / max(groups - len(w), 1)
    reach = float(np.quantile(np.sum(terms**2, 2), TRUSTED_SHARE)) + 1e-9
    return Tilt(
        max(w[0], 0), basis, centre, rotation, reach, _shrunk(w[1:], covariance), covariance
    )


def _shrunk(estimate: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """The empirical Bayes estimate, so that a head which was right is not moved by noise."""
    noises, axes = np.linalg.eigh(covariance)
    noises, parts = noises.clip(1e-30), axes.T @ estimate
    signals = np.mean(parts**2) * np.geomspace(1e-3, 3, 30)[:, None]
    signal = signals[np.argmin(np.sum(parts**2 / (signals + noises) + np.log(signals + noises), 1))]
    return axes @ (parts * signal / (signal + noises))
