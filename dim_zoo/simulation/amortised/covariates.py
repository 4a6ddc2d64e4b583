"""The covariates that an amortised head was trained on."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import spatial

from dim_zoo.data.scaling import ColumnScaling

KEPT = 4096


@dataclass
class Covariates:
    """Their units, some of them, and how far from the nearest of those the head can be trusted."""

    units: ColumnScaling
    seen: np.ndarray
    reach: float

    @classmethod
    def fit(cls, context: np.ndarray, rng: np.random.Generator) -> Covariates:
        """Fit to `[B, size]`. If every value repeats, they are conditions with nothing between."""
        some = rng.permutation(context)[:KEPT].astype(np.float64)
        spread = some.std(0)
        units = ColumnScaling(0 * spread, some.mean(0), np.where(spread > 0, spread, 1))
        scaled = units(some)
        gaps = spatial.KDTree(scaled).query(scaled, [min(2, len(scaled))])[0]
        return cls(units, np.unique(scaled, axis=0), float(1.5 * np.quantile(gaps, 0.99) + 1e-4))

    def covers(self, context: np.ndarray) -> np.ndarray:
        """Whether each row is like one in training."""
        tree = spatial.KDTree(self.seen)
        return tree.query(self.units(context), distance_upper_bound=self.reach)[0] < np.inf
