"""Observations as the amortised likelihood reads them: numbers, and indicators of categories."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dim_zoo.data.observations import repeats_values
from dim_zoo.simulation.heads.encoding import Columns

MAX_LEVELS, LEVEL_ROWS = 12, 10
"""A column is a category if it has at most this many values, each seen this many times. With a
rarer one, there are probably more that have not been seen."""
LATTICE_ROWS = 64
"""Among so few rows, values repeat only on a lattice or at a point mass, never by rounding."""


@dataclass
class RowFormat:
    """Turns `[B, D]`, with NaN where a value is missing, into features `[B, width]`.

    Those are the values of the `numeric` columns, their weights, the ends of their cells if any of
    them is discrete, and an indicator for each level. A row of zeros counts for nothing.
    """

    numeric: np.ndarray
    columns: Columns | None
    sources: np.ndarray  # the column of each level
    levels: np.ndarray
    span: np.ndarray  # the least and greatest value that was simulated in each column

    @classmethod
    def fit(cls, x: np.ndarray, terms: np.ndarray) -> RowFormat:
        """Fit to simulations, whose numbers will be regressed on `terms`."""
        tallies = [np.unique(column, return_counts=True) for column in x.T.astype(np.float32)]
        levels = [
            values[: len(values) * (len(values) <= MAX_LEVELS and counts.min() >= LEVEL_ROWS)]
            for values, counts in tallies
        ]
        sizes = np.array([len(values) for values in levels])
        numeric, columns = np.flatnonzero(sizes == 0), None
        if len(numeric):
            numbers = x[:, numeric]
            ends = (numbers == numbers.min(0)).sum(0) + (numbers == numbers.max(0)).sum(0)
            discrete = repeats_values(numbers[:LATTICE_ROWS]) or ends.max() > LEVEL_ROWS
            columns = Columns.fit(numbers, terms, bool(discrete), tails=True)
        sources, span = np.repeat(np.arange(len(sizes)), sizes), np.stack([x.min(0), x.max(0)])
        return cls(numeric, columns, sources, np.hstack(levels), span.astype(np.float64))

    @property
    def channels(self) -> int:
        return 4 if self.columns and self.columns.discrete else 2

    @property
    def level_counts(self) -> list[int]:
        """How many levels each category has."""
        return np.unique(self.sources, return_counts=True)[1].tolist()

    @property
    def order(self) -> np.ndarray:
        """The columns as the density takes them."""
        return np.concatenate([self.numeric, np.unique(self.sources)])

    def impossible(self, x: np.ndarray) -> np.ndarray:
        """Which values are no level of their category, or lie past a value where a column stops."""
        found = ~np.isnan(x)
        for column, level in zip(self.sources, self.levels):
            found[:, column] &= np.float32(x[:, column]) != level
        if self.columns:
            numbers, slack = x[:, self.numeric], 1e-6 * np.abs(self.span[:, self.numeric])
            low, high = self.columns.floor - slack[0], self.columns.ceiling + slack[1]
            found[:, self.numeric] = (numbers < low) | (numbers > high)
        return found

    def __call__(self, x: np.ndarray) -> np.ndarray:
        numbers = self.columns(x[:, self.numeric]) if self.columns else np.zeros((len(x), 0, 0))
        chosen = np.float32(x[:, self.sources]) == self.levels
        return np.hstack([numbers.reshape(len(x), numbers[:1].size), chosen], dtype=np.float32)
