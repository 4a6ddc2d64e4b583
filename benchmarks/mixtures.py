"""Mixtures of round Gaussians, and how well samples cover them."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np
from scipy import spatial, stats


@dataclass
class Mixture:
    """Modes at `centres` `[K, D]`; `scales` and `weights` are one number, or one for each."""

    centres: np.ndarray
    scales: np.ndarray | float
    weights: np.ndarray | float = 1.0

    def __post_init__(self) -> None:
        ones = np.ones(len(self.centres))
        self.scales, self.weights = self.scales * ones, self.weights / np.sum(self.weights * ones)

    def sample(self, n: int, seed: int) -> np.ndarray:
        rng = np.random.default_rng(seed)
        mode = rng.choice(len(self.centres), n, p=np.broadcast_to(self.weights, len(self.centres)))
        noise = rng.standard_normal((n, self.centres.shape[1]))
        return self.centres[mode] + self.scales[mode, None] * noise

    def score(self, x: np.ndarray) -> dict[str, float]:
        """Modes with a quarter of their due, the share of near samples, and the extreme spreads.

        Near is within the radius that holds 98.9% of true draws: 3 standard deviations in a plane.
        A spread is the root mean square error along an axis, of all samples that are nearest to
        the mode, as a multiple of the true one.
        """
        mode = spatial.KDTree(self.centres).query(x)[1]
        errors = (x - self.centres[mode]) / self.scales[mode, None]
        near = (errors**2).sum(1) < stats.chi2.ppf(stats.chi2.cdf(9, 2), x.shape[1])
        found = np.bincount(mode, near, len(self.centres)) > self.weights * len(x) / 4
        spreads = [np.sqrt(np.mean(errors[mode == k] ** 2, 0)) for k in np.unique(mode)]
        return {
            "modes": int(found.sum()),
            "near": round(float(near.mean()), 4),
            "narrowest": round(float(np.min(spreads)), 2),
            "widest": round(float(np.max(spreads)), 2),
        }


GRID = Mixture(np.array(list(itertools.product(range(-4, 5, 2), repeat=2)), float), 0.05)
_TURN = np.array([[np.cos(0.5), np.sin(0.5)], [-np.sin(0.5), np.cos(0.5)]])
TURNED_GRID = Mixture(GRID.centres @ _TURN, 0.05)
"""Its modes cannot be found one column at a time."""

_angles, _rng = np.arange(8) * np.pi / 4, np.random.default_rng(1)
LAYOUTS = {
    "ring of 8, radius 0.001": Mixture(1e-3 * np.c_[np.cos(_angles), np.sin(_angles)], 1e-5),
    "7 by 7 near 1,000,000": Mixture(1e6 + 500 * np.indices((7, 7)).reshape(2, -1).T, 20.0),
    "12 of unequal size and weight": Mixture(
        np.indices((4, 3)).reshape(2, -1).T + _rng.uniform(0.8, 1.2, (12, 2)),
        np.geomspace(0.01, 0.08, 12),
        _rng.uniform(1, 6, 12),
    ),
    "20 in 10 dimensions": Mixture(_rng.standard_normal((20, 10)), 0.05),
}
