"""The first passage of drifting Brownian motion through one of two boundaries.

Over a step each boundary is taken as straight. Given the step's two ends, the chance that the path
crossed a straight line, and the time at which it did, are known exactly. So steps may be long: only
the boundaries' curvature, and a path that meets both within one step, are left out.
"""

from __future__ import annotations

import numpy as np

CLEARANCE = 5.0
"""The boundaries are at least this many standard deviations of a step apart."""
BEND = 0.05
"""They close by at most about this share in a step."""


def first_passage(
    drift: np.ndarray,
    boundary: np.ndarray,
    start: np.ndarray,
    collapse: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """The time of each passage, and whether it was through the upper boundary.

    The noise has unit variance. The boundaries are `boundary · exp(−collapse · t)` apart, around a
    fixed middle, and the path begins at the share `start` of the way up. Invalid rows give NaN.
    """
    times, upper = np.full((2, len(drift)), np.nan)
    live = np.flatnonzero(
        (boundary > 0) & (np.abs(start - 0.5) < 0.5) & np.isfinite(drift + collapse)
    )
    half, drift, collapse = boundary[live] / 2, drift[live], collapse[live]
    position, time = (2 * start[live] - 1) * half, np.zeros(len(live))
    while len(live):
        step = (2 * half / CLEARANCE) ** 2
        step /= np.maximum(
            np.maximum(np.abs(collapse) * step / BEND, np.abs(drift) * step / half), 1
        )
        end = position + drift * step + np.sqrt(step) * rng.standard_normal(len(live))
        narrowed = half * np.exp(-collapse * step)
        side = np.where(position + end > 0, 1.0, -1.0)  # the nearer boundary
        before, after = half - side * position, narrowed - side * end
        crossed = 2 * before * after < step * rng.standard_exponential(len(live))

        done, distance, length = live[crossed], before[crossed], step[crossed]
        odds = rng.wald(distance / np.maximum(np.abs(after[crossed]), 1e-6), distance**2 / length)
        times[done], upper[done] = time[crossed] + length * odds / (1 + odds), side[crossed] > 0
        going = np.flatnonzero(~crossed)
        live, drift, collapse, position = live[going], drift[going], collapse[going], end[going]
        half, time = narrowed[going], (time + step)[going]
    return times, upper
