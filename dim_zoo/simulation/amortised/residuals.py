"""How far rows are from what the amortised head expects at some β.

If the head is right, each value's place in its own conditional law is uniform on (0, 1), and those
of a row are independent (Rosenblatt, 1952). Smooth functions of them then have means of zero, which
gives Neyman's (1937) test, and extreme ones are rare.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from dim_zoo.simulation.amortised.blocks import Blocks
from dim_zoo.simulation.amortised.head import AmortisedHead

WAVES = 4
"""How many cosines of each uniform are tested."""
EXTREME = float(special.ndtr(-4.5))
"""A value is an outlier if it is this far into either tail."""


@dataclass
class Residuals:
    """For each β: χ² statistics `[2, B]` of the columns apart and pooled, and outliers `[B]`."""

    statistics: np.ndarray
    freedom: np.ndarray  # [2]
    outliers: np.ndarray
    values: int

    @classmethod
    def of(
        cls,
        head: AmortisedHead,
        x: np.ndarray,
        blocks: Blocks,
        beta: np.ndarray,
        rng: np.random.Generator,
    ) -> Residuals:
        """`blocks` hold the rows `x`."""
        rows = head.design.rows
        impossible = rows.impossible(x)[:, rows.order, None]
        seen = ~np.isnan(x[:, rows.order, None]) & ~impossible
        low, high = np.moveaxis(head.cells(blocks, beta), 1, 0)
        # A discrete value stands for a random place in its cell.
        u = low + rng.random(low.shape, np.float32) * (high - low)
        outliers = np.sum(impossible | seen & ~(np.minimum(u, 1 - u) > EXTREME), (0, 1))

        angles, counts = np.float32(np.pi) * np.nan_to_num(u), seen.sum(0)
        waves = [2**0.5 * seen * np.cos(k * angles) for k in range(1, WAVES + 1)]
        sums = np.stack([wave.sum(0, np.float64) for wave in waves])
        pairs = np.sum(waves[0][:, 1:] * waves[0][:, :-1], 0, np.float64)
        paired = np.sum(seen[:, 1:] & seen[:, :-1], 0)
        apart = np.sum(sums**2 / counts.clip(1), (0, 1)) + np.sum(pairs**2 / paired.clip(1), 0)
        pooled = np.sum(sums.sum(1) ** 2, 0) / max(counts.sum(), 1)
        freedom = np.array([WAVES * np.count_nonzero(counts) + np.count_nonzero(paired), WAVES])
        return cls(np.stack([apart, pooled]), np.maximum(freedom, 1), outliers, int(counts.sum()))
