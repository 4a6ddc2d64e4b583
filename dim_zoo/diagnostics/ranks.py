"""The rank of a truth among posterior draws, which is uniform when the posterior is right."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import stats


def rank(draws: Any, truth: Any, rng: np.random.Generator) -> Any:
    """For each column, the share of `draws` `[n, D]` below `truth` `[D]`. Ties fall at random."""
    below, ties = (draws < truth).sum(axis=0), (draws == truth).sum(axis=0)
    return (below + rng.random(len(truth)) * (ties + 1)) / (len(draws) + 1)


def uniformity_p_value(ranks: Any) -> float:
    """Kolmogorov-Smirnov tests of the ranks, for a slope, and of the folded ranks, for a ∪ or ∩."""
    tests = (stats.kstest(values, "uniform") for values in (ranks, abs(2 * ranks - 1)))
    return min(1.0, 2 * float(min(test.pvalue for test in tests)))
