"""The map from one column of numbers to normal scores, and the precision of its values.

    score(x) = Φ⁻¹(F(x)),    F = the steps of the values that repeat + a smooth law for the rest

A point mass, or a level of a rating, so becomes an interval of scores as likely as it is itself. A
network can hit an interval, where it could never hit a point. The smooth law removes skew, heavy
tails and bounds. It has one mode, so any others are left for training to find.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from dim_zoo.data.scaling import ColumnScaling

FEW_VALUES, ROWS_PER_VALUE = 32, 10
"""A column with so few values, each seen so often on average, is taken to have no others."""
TAILS = np.array([1.0, 2.0, 4.0, 10.0, 1000.0])
"""The degrees of freedom among which the smooth law, a Student t, is chosen."""


@dataclass
class Marginal:
    """Knots `(values, scores)` of a piecewise linear map, in which a point mass is a jump.

    The data run from `low` to `high`. They are `low` plus multiples of `step`, which times
    `decimal` is a whole number; 0 is full precision. If `closed`, they lie only on knots.
    """

    values: np.ndarray
    scores: np.ndarray
    low: float
    high: float
    step: float
    decimal: float
    closed: bool

    @classmethod
    def fit(cls, x: np.ndarray, knots: int) -> Marginal:
        """The map of the finite values `x`, with exactly this many knots."""
        distinct, counts = np.unique(x, return_counts=True)
        most_masses = 3 * knots // 8
        few = len(distinct) <= min(FEW_VALUES, len(x) / ROWS_PER_VALUE)
        closed = len(distinct) <= most_masses and bool(few or counts.min() > 1 or len(counts) == 1)
        decimal = _decimal(distinct)
        if decimal:
            distinct = np.round(distinct * decimal) / decimal  # float32 data get their decimals
        tied = np.r_[0, np.cumsum(counts * (closed | (counts > 1)))]
        masses = distinct[np.diff(tied) > 0]
        if len(masses) > most_masses:
            masses = distinct[np.searchsorted(tied, np.linspace(1, tied[-1], most_masses)) - 1]
        grid, smooth = _smooth_law(distinct, knots // 4 - 2)
        places = np.unique(masses if closed else np.r_[masses, grid])
        steps = [tied[np.searchsorted(distinct, places, side)] for side in ("left", "right")]
        rest = (len(x) - tied[-1] + 0.5) * np.interp(places, grid, smooth)
        rows = np.stack(steps, 1) + rest[:, None]
        scores, first = np.unique(special.ndtri((rows + 0.5) / (len(x) + 1.5)), return_index=True)
        low, high = distinct[[0, -1]]
        # The map goes on in a straight line on both sides, for values that the fit did not see.
        span, beyond = (high - low) or abs(low) or 1.0, np.arange(1, knots - len(scores))
        return cls(
            np.r_[low - span, places.repeat(2)[first], high + span * beyond],
            np.r_[scores[0] - 4, scores, scores[-1] + 4 * beyond],
            low,
            high,
            _step(distinct, decimal, closed),
            decimal,
            closed,
        )


def _decimal(distinct: np.ndarray) -> float:
    """The least power of ten that makes every value a whole number; 0 if there is none."""
    with np.errstate(over="ignore"):
        single = (distinct.astype(np.float32) == distinct).all()
    tolerance, digits = (2e-7, 1e5) if single else (1e-14, 1e11)
    if (distinct % 1 == 0).all():
        return 1.0
    for decimal in 10.0 ** np.arange(1, 16):
        scaled = distinct * decimal
        if np.abs(scaled).max() > digits:
            break
        if (np.abs(scaled - scaled.round()) <= tolerance * np.abs(scaled)).all():
            return decimal if len(np.unique(scaled.round())) == len(distinct) else 0.0
    return 0.0


def _step(distinct: np.ndarray, decimal: float, closed: bool) -> float:
    """The spacing of the values, such as 0.05, 100 or a week."""
    if not decimal:
        return 0.0
    if closed or np.abs(distinct).max() * decimal > 2**53:
        return 1 / decimal
    return np.gcd.reduce(np.diff((distinct * decimal).round().astype(np.int64))) / decimal


def _smooth_law(distinct: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """`count` places over the range of the values, and there a distribution function."""
    if len(distinct) == 1:
        return distinct, np.array([0.5])
    scaling = ColumnScaling.fit(distinct[:, None])
    z = (scaling.bend(distinct[:, None])[:, 0] - scaling.centre) / scaling.spread
    some, half = z[:: 1 + len(z) // 5000, None], (TAILS + 1) / 2
    fits = -special.betaln(TAILS / 2, 0.5) - np.log(TAILS) / 2
    tails = TAILS[np.argmax(fits - half * np.log1p(some**2 / TAILS).mean(0))]
    first, last = special.stdtr(tails, z[[0, -1]])
    reach = special.ndtri(1 / (len(distinct) + 1))
    levels = np.r_[0, special.ndtr(np.linspace(reach, -reach, count - 2)), 1]
    inner = scaling.inverse(special.stdtrit(tails, first + levels[1:-1] * (last - first)))
    return np.r_[distinct[0], inner.clip(distinct[0], distinct[-1]), distinct[-1]], levels
