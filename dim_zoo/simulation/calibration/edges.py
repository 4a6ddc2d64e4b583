"""An edge of the likelihood that moves with β, as in Uniform(0, θ), at large N.

Where a column's density jumps to zero at u(β), the most extreme observation places u to within
1/N, which is far finer than any network's edge. Simulations place it finer still: u is the lowest
plane that lies above all of them. With a density f just inside it, the extreme m has the likelihood

    p(m | β) ∝ exp(−N f · (u(β) − m))    for u(β) ≥ m,

which takes the place of all that the head says about u. What it says given u stays.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from dim_zoo.simulation.mixture import Mixture, fit_components, fit_gaussian
from dim_zoo.simulation.polynomials import Basis, Points
from dim_zoo.simulation.settings import EDGE_GAIN, EDGE_MOVEMENT, EDGE_POWER, EDGE_TAIL


@dataclass
class Edge:
    """log p(m | β), where the edge lies `basis(β) @ slopes` beyond the extreme observation."""

    basis: Basis
    slopes: np.ndarray
    rate: float  # N f
    blur: float  # the error of the edge's place
    before: Mixture  # the law of that distance under the head alone
    known: np.ndarray  # the range in which that law was seen

    def __call__(self, points: Points) -> np.ndarray:
        room = self.basis(points) @ self.slopes
        own = special.log_ndtr(room / self.blur) - self.rate * room.clip(0)
        return own - self.before.log_prob(room.clip(*self.known)[:, None])


def find_edges(simulated: np.ndarray, points: Points, observed: np.ndarray) -> list[Edge]:
    """The edges that would narrow a posterior, from simulations `[B, D]` at its draws."""
    basis = Basis(fit_gaussian(points.beta), 1)
    terms, edges = basis(points), []
    for column, side in np.ndindex(simulated.shape[1], 2):
        sign, seen = 1 - 2 * side, ~np.isnan(simulated[:, column])
        values = sign * observed[:, column].astype(np.float64)
        if seen.sum() >= 3 * EDGE_TAIL * len(basis) and (count := np.isfinite(values).sum()):
            beyond = sign * simulated[seen, column].astype(np.float64) - np.nanmax(values)
            if found := _frontier(terms[seen], beyond):
                slopes, density = found
                blur = terms.shape[1] / density / seen.sum()
                room = terms[:4096] @ slopes
                if np.std(room) > max(EDGE_GAIN / (count * density), EDGE_MOVEMENT * blur):
                    before = fit_components(room[:, None], 3, np.random.default_rng(0))
                    known = np.quantile(room, [0.002, 0.998])
                    edges.append(Edge(basis, slopes, count * density, blur, before, known))
    return edges


def _frontier(terms: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, float] | None:
    """The plane above `values` and the density just under it, if the density jumps there."""
    tail = EDGE_TAIL * terms.shape[1]
    outer = max(tail, len(values) // 10)
    depths = np.sort(np.partition(values.max() - values, outer)[: outer + 1])
    # In a tail that thins out, the most extreme fifth lie far apart. Ties are a point mass.
    if not 0 < depths[outer // 5] < 0.45 * depths[outer] or not depths[tail // 20]:
        return None
    unit, touching = depths[tail], terms.shape[1]
    slopes, top = np.zeros(touching), np.zeros(0, int)
    for _ in range(3):  # only the simulations nearest the last plane can hold up the next
        top = np.union1d(top, np.argpartition(terms @ slopes - values, 2 * tail)[: 2 * tail])
        plane = optimize.linprog(
            terms.mean(0), -terms[top], -values[top] / unit, bounds=(None, None)
        )
        if not plane.success:
            return None
        slopes = plane.x * unit
    gaps = np.sort(terms @ slopes - values)[touching : touching + tail]
    if (
        gaps[0] <= 0
        or not EDGE_POWER[0] < 1 / np.mean(np.log(gaps[-1] / gaps[:-1])) < EDGE_POWER[1]
    ):
        return None
    density = tail / len(values) / gaps[-1]
    slopes[0] += touching / density / len(values)  # the plane rests on simulations, so it is low
    return slopes, float(density)
