"""SciPy's univariate laws without location and scale, mapped from the real line in NumPy.

The map comes from the ends of the support alone, so it needs neither `cdf` nor `ppf`, which SciPy
often has to integrate or search for.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import integrate, special, stats
from scipy.stats import sampling

from dim_zoo.simulation.prior.scipy_config import histogram_of

Mapped = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Values z, their log density, and log dz/d(free), each number for itself."""

_ENDS: dict[str, Callable] = {
    "vonmises": lambda kappa: (-np.pi, np.pi),
    "pearson3": lambda skew: (
        np.where(skew > 1.6e-5, -2 / skew, -np.inf),
        np.where(skew < -1.6e-5, -2 / skew, np.inf),
    ),
}
"""The laws for which SciPy reports the whole line, though their draws do not fill it."""


class Family:
    """An `rv_continuous`. Its methods take the shape arguments last, as SciPy's do."""

    unit: Any = 1.0
    """A distance in the free numbers over which the density changes."""

    def __init__(self, law: Any) -> None:
        self.law = law
        self._samplers: dict[tuple[float, ...], Any] = {}

    def ends(self, *shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """NaN where the shapes are invalid."""
        low, high = self.law.support(*shapes)
        if (exact := _ENDS.get(getattr(self.law, "name", ""))) is not None:
            low, high = (np.where(np.isnan(low), np.nan, end) for end in exact(*shapes))
        return low, high

    def forward(self, free: np.ndarray, *shapes: np.ndarray) -> Mapped:
        """A logit between two bounds, a logarithm from one, and otherwise no change."""
        low, high = self.ends(*shapes)
        below, above = np.isfinite(low), np.isfinite(high)
        z, slope = free, np.zeros_like(free)
        if (one := below ^ above).any():
            z = np.where(one, np.where(below, low + np.exp(free), high - np.exp(-free)), z)
            slope = np.where(one, np.where(below, free, -free), slope)
        if (two := below & above).any():
            near = (high - low) * special.expit(-np.abs(free))
            z = np.where(two, np.where(free < 0, low + near, high - near), z)
            slope = np.where(two, np.log(high - low) + _log_logistic(free), slope)
        return z, self.law.logpdf(z, *shapes), slope

    def inverse(self, z: np.ndarray, *shapes: np.ndarray) -> np.ndarray:
        low, high = self.ends(*shapes)
        free = np.where(np.isinf(low), 0, np.log(z - low))
        free -= np.where(np.isinf(high), 0, np.log(high - z))
        return np.where(np.isinf(low) & np.isinf(high), z, free)

    def mass(self, *shapes: np.ndarray) -> np.ndarray:
        """The integral of the density, or 1 where quadrature cannot find it."""

        def one(low: float, high: float, *each: float) -> float:
            mass, error, *_ = integrate.quad(self.law.pdf, low, high, each, full_output=True)
            return mass if error < 1e-4 * mass else 1.0

        return np.vectorize(one)(*self.ends(*shapes), *shapes)

    def sample(
        self, size: tuple[int, ...], rng: np.random.Generator, *shapes: np.ndarray
    ) -> np.ndarray:
        own = type(self.law)
        searches = own._rvs is stats.rv_continuous._rvs and own._ppf is stats.rv_continuous._ppf
        if not searches or any(np.ndim(shape) == len(size) for shape in shapes):
            return self.law.rvs(*shapes, size=size, random_state=rng)
        z = np.empty(size)
        for index in np.ndindex(size[1:]):
            each = tuple(float(np.broadcast_to(shape, size[1:])[index]) for shape in shapes)
            if each not in self._samplers:
                self._samplers[each] = _quick_sampler(self.law(*each))
            z[:, *index] = self._samplers[each].rvs(size=size[0], random_state=rng)
        return z


class Variable(Family):
    """A random variable such as `stats.Normal(mu=1, sigma=2)`, which holds all its arguments."""

    @cached_property
    def unit(self) -> np.ndarray:
        spread = self.law.icdf(0.75) - self.law.icdf(0.25)
        return np.where(np.isinf(self.ends()).all(0), spread, 1)

    def sample(
        self, size: tuple[int, ...], rng: np.random.Generator, *shapes: np.ndarray
    ) -> np.ndarray:
        return self.law.sample(size[0], rng=rng)


class Histogram(Family):
    """An `rv_histogram`, mapped by its quantiles: the prior of β then has no steps and no gaps."""

    def __init__(self, law: Any) -> None:
        super().__init__(law)
        edges, heights = histogram_of(law)
        full = heights > 0
        self.starts, self.heights = edges[:-1][full], heights[full]
        self.below = self.law.cdf(self.starts)

    def forward(self, free: np.ndarray, *shapes: np.ndarray) -> Mapped:
        share = special.expit(free)
        place = np.searchsorted(self.below[1:], share, "right")
        z = self.starts[place] + (share - self.below[place]) / self.heights[place]
        density = np.log(self.heights[place])
        return np.clip(z, *self.ends()), density, _log_logistic(free) - density

    def inverse(self, z: np.ndarray, *shapes: np.ndarray) -> np.ndarray:
        return np.where(self.law.pdf(z) > 0, special.logit(self.law.cdf(z)), np.nan)


def _log_logistic(free: np.ndarray) -> np.ndarray:
    return -np.abs(free) - 2 * np.log1p(np.exp(-np.abs(free)))


def _quick_sampler(law: Any) -> Any:
    """For a law that SciPy would draw from by integrating and searching, once for every draw.

    Its density is inverted once instead (Derflinger, Hörmann and Leydold, 2010). That method can
    miss a far mode, so it is used only if SciPy's own `cdf` agrees.
    """
    shares = np.array([0.01, 0.5, 0.99])
    try:
        with warnings.catch_warnings(action="ignore"):
            density = SimpleNamespace(pdf=law.pdf)
            sampler = sampling.NumericalInversePolynomial(density, domain=law.support())
            reached = law.cdf(sampler.ppf(shares))
    except sampling.UNURANError:
        return law
    return sampler if np.allclose(reached, shares, 0, 1e-6) else law
