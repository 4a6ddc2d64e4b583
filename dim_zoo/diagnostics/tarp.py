"""Tests of accuracy with random points (TARP; Lemos et al., 2023): the joint posterior's coverage.

Take a reference point that does not depend on the truth, given the data. The ball around it that
just reaches the truth holds a share f of the posterior. If the posterior is right, f is uniform, so
the ball of credibility c holds the truth in a share c of data sets, whatever the posterior's shape.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dim_zoo.data.checks import as_finite
from dim_zoo.diagnostics.ranks import rank, uniformity_p_value


@dataclasses.dataclass(frozen=True)
class Tarp:
    """For each data set, the posterior's `credibility` of the ball that just reaches the truth."""

    credibility: np.ndarray

    def coverage(self, levels: Sequence[float] = (0.5, 0.9)) -> pd.Series:
        """How often the ball held the truth, at each of `levels`."""
        return pd.Series({level: np.mean(self.credibility <= level) for level in levels})

    @property
    def p_value(self) -> float:
        """Against a coverage that equals the level throughout."""
        return uniformity_p_value(self.credibility)

    def __repr__(self) -> str:
        held = ", ".join(f"{share:.2f} at {level:.0%}" for level, share in self.coverage().items())
        return f"TARP coverage of the joint posterior: {held} (p = {self.p_value:.2g})."


def tarp_coverage(
    draws: Mapping[str, Any],
    truths: Mapping[str, Any],
    references: Mapping[str, Any] | None = None,
    seed: int = 0,
) -> Tarp:
    """TARP for G data sets, each simulated at a truth from the prior.

    Distances are Euclidean, with each number in units of that data set's posterior deviation.

    Args:
        draws: `{name: [G, n, ...]}`, from each data set's posterior.
        truths: `{name: [G, ...]}`.
        references: `{name: [G, ...]}`, which may depend on the data but not on the truth. By
            default each is drawn from a Normal law with its posterior's means and deviations.
    """
    if not isinstance(draws, Mapping) or not draws:
        raise ValueError(f"`draws` must be {{name: [G, n, ...]}}, but it is {str(draws)[:80]}.")
    arrays = {name: as_finite(values, f"draws[{name!r}]") for name, values in draws.items()}
    shapes = {name: values.shape for name, values in arrays.items()}
    leading, *others = {shape[:2] for shape in shapes.values()}
    if others or len(leading) < 2:
        raise ValueError(
            f"`draws` must hold n draws for each of G data sets, [G, n, ...], but its shapes are "
            f"{shapes}. Stack the draws of the data sets along a first axis."
        )
    flat = np.concatenate([values.reshape(*leading, -1) for values in arrays.values()], 2)
    true = _points(truths, "truths", shapes)
    centres = (
        [None] * len(true) if references is None else _points(references, "references", shapes)
    )
    rng = np.random.default_rng(seed)
    return Tarp(np.array([credibility(*one, rng) for one in zip(flat, true, centres)]))


def credibility(
    draws: np.ndarray, truth: np.ndarray, reference: np.ndarray | None, rng: np.random.Generator
) -> float:
    """The share of `draws` `[n, D]` that lie nearer to the reference than `truth` `[D]` does."""
    # The truth counts as one more draw in the units, so that its rank is uniform for any n.
    points = np.vstack([truth, draws]).astype(np.float64)
    mean, scale = points.mean(0), np.where(np.ptp(points, axis=0) > 0, points.std(0), 1)
    if reference is None:
        reference = rng.normal(mean, scale)
    distances = np.linalg.norm((points - reference) / scale, axis=1, keepdims=True)
    return float(rank(distances[1:], distances[0], rng)[0])


def _points(points: Any, label: str, shapes: Mapping[str, tuple[int, ...]]) -> np.ndarray:
    """One point for each data set, `[G, D]`, in the order of the draws."""
    wanted = {name: shape[:1] + shape[2:] for name, shape in shapes.items()}
    named = isinstance(points, Mapping | pd.DataFrame)
    given = {name: np.shape(points[name]) for name in points} if named else type(points).__name__
    if given != wanted:
        raise ValueError(
            f"`{label}` must have a row for each data set in `draws`, with the shapes {wanted}, "
            f"but it is {given}."
        )
    arrays = [as_finite(points[name], f"{label}[{name!r}]") for name in shapes]
    return np.hstack([values.reshape(len(values), -1) for values in arrays])
