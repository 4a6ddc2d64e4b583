"""The variables that a table's columns stand for, each either a number or a choice among levels.

A choice is a column of text, a group of 0/1 columns of which at most one is set, or whether a
column has a gap. For the last, a table is extended by flags for each column with gaps.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dim_zoo.data.schema import Schema

EXPECTED_CLASHES = 10
"""Indicators exclude each other by design if chance would have set two together this often."""
GROUPED_COLUMNS = 4096
"""Groups are sought among at most this many indicators."""


def find_fields(schema: Schema, x: np.ndarray) -> dict[str, Any]:
    """The arguments of `Fields`, as JSON, for flat rows `x` with NaN in their gaps."""
    levels = [[i, len(column.values)] for i, column in enumerate(schema.columns) if column.levels]
    gaps = np.isnan(x)
    binary = ((x == 0) | (x == 1) | gaps).all(0) & (x == 0).any(0) & (x == 1).any(0)
    binary[[i for i, column in enumerate(schema.columns) if not column.is_number]] = False
    groupable = np.flatnonzero(binary & ~gaps.any(0))[:GROUPED_COLUMNS]
    groups = [groupable[group].tolist() for group in _exclusive_groups(x[:, groupable])]
    groups += [[i] for i in np.setdiff1d(np.flatnonzero(binary), groupable).tolist()]
    return {"levels": levels, "groups": groups, "gaps": np.flatnonzero(gaps.any(0)).tolist()}


def _exclusive_groups(x: np.ndarray) -> list[list[int]]:
    """Each 0/1 column joins the latest group that it shares no row with, if that is by design."""
    x = x.astype(np.float32)
    together, counts = x.T @ x, x.sum(0, np.float64)
    owner, sizes = np.zeros(len(counts), int), np.zeros(len(counts))
    groups: list[list[int]] = []
    for column, count in enumerate(counts):
        clashes = np.bincount(owner[:column], together[column, :column], len(groups))
        # Among a few rare flags, some pair shares no row by chance, but not all with a neighbour.
        free = np.flatnonzero(clashes == 0)
        likely = (free == owner[column - 1]) | (sizes[free] * count >= EXPECTED_CLASHES * len(x))
        owner[column] = free[likely][-1] if likely.any() else len(groups)
        groups += [[]] * int(owner[column] == len(groups))
        groups[owner[column]].append(column)
        sizes[owner[column]] += count
    kept = []
    for group, size in zip(groups, sizes):
        expected = (size**2 - np.sum(counts[group] ** 2)) / (2 * len(x))
        by_design = size == len(x) or expected >= EXPECTED_CLASHES
        kept += [group] if by_design else [[column] for column in group]
    return kept


class Fields:
    """Index arrays for a table of `size` columns. The levels of all choices lie on one axis.

    Attributes:
        numeric: the columns that are numbers.
        choice: for each level, its choice.
        column, value: a level holds where that column of the extended table has that value.
        default: whether a level is the one of a group that holds when no indicator is set.
        named: whether a level is one of a column of text.
    """

    def __init__(
        self, shape: list[int], levels: list[list[int]], groups: list[list[int]], gaps: list[int]
    ) -> None:
        self.size, self.gaps, self.groups = math.prod(shape), np.array(gaps, np.int32), groups
        self.extended = self.size + len(gaps)
        choices = [[(column, level) for level in range(count)] for column, count in levels]
        choices += [[(group[0], -1), *((column, 1) for column in group)] for group in groups]
        choices += [[(flag, 0), (flag, 1)] for flag in range(self.size, self.extended)]
        self.counts = np.array([len(choice) for choice in choices], np.int32)
        self.starts = np.cumsum(self.counts, dtype=np.int32) - self.counts
        self.choice = np.arange(len(choices), dtype=np.int32).repeat(self.counts)
        pairs = np.array([pair for choice in choices for pair in choice], np.int32).reshape(-1, 2)
        self.column, self.default = pairs[:, 0], pairs[:, 1] < 0
        self.value, self.named = pairs[:, 1].clip(0).astype(float), self.choice < len(levels)
        self.numeric = np.setdiff1d(np.arange(self.size, dtype=np.int32), self.column)
