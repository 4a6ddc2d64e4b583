"""Fewer rows in place of a large data set: a random part to locate it, and a coreset to draw."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.random import Generator

from dim_zoo.simulation.amortised.blocks import Blocks
from dim_zoo.simulation.amortised.sampling import Located
from dim_zoo.simulation.heads.coreset import MAX_ROWS, coreset
from dim_zoo.simulation.mixture import Mixture

PART_ROWS, PART_SHARE, PART_POWER = 50, 1 / 16, 0.5
"""A part holds so many rows, or this share of them if that is more, and counts at this power."""
CORESET_ROWS, CORESET_ERROR = 50_000, 0.1
"""Up to so many rows give way to a coreset, if its sum is right to within so many nats."""


def near(study: Any, group: int, power: float, rng: Generator) -> tuple[Mixture, float] | None:
    """A guide from a part of the data set, and about the power of the whole that it stands for."""
    rows, blocks = study.rows_of(group), study.blocks.of_group(group)
    count = max(PART_ROWS, int(PART_SHARE * len(rows)))
    if len(rows) < 3 * count:
        return None
    if study.head.serial:
        part = blocks.take(rng.permutation(len(blocks))[: -(-count * len(blocks) // len(rows))])
    else:
        part = study.weighted(np.sort(rng.choice(rows, count, replace=False)), np.ones(count))
    share = max(part.observations, 1) / len(rows)
    reached = min(PART_POWER * share, power / 2)
    rough = Located.find(study.factors(part), reached / share, study.record.region, rng)
    return rough.guide if rough.by_importance else rough.guide.with_tails(), reached


def few_rows(study: Any, group: int, found: Located, rng: Generator) -> Blocks | None:
    """Weighted rows with the data set's sum where its posterior was `found`, if there are any."""
    rows = study.rows_of(group)
    if study.head.serial or not 3 * MAX_ROWS <= len(rows) <= CORESET_ROWS:
        return None
    beta = np.vstack([found.particles[:32], found.guide.sample(64, rng)])
    ratios = study.head.log_ratio(study.blocks.of_group(group), beta)
    chosen, weights = coreset(ratios[:, :64], len(rows))
    weights *= len(rows)
    # The last draws test it. Where the posterior has no mass, any low value will do.
    sums = ratios.sum(0, np.float64), weights @ ratios[chosen]
    whole, short = (found.power * (own - np.median(own[:32])) for own in sums)
    floor = whole[:32].min() - 4
    error = np.std((np.maximum(whole, floor) - np.maximum(short, floor))[64:])
    return study.weighted(rows[chosen], weights) if error < CORESET_ERROR else None
