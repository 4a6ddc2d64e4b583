"""Problems whose data are one long series, with exact likelihoods that only score an answer.

Priors are independent Normals. No default was chosen on the last two.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import optimize, signal, special, stats
from sklearn.preprocessing import PolynomialFeatures

from benchmarks.problems import Array, _hessian


@dataclass(frozen=True)
class Series:
    names: tuple[str, ...]
    prior_mean: Array
    prior_sd: Array
    truth: Array
    simulate: Callable[[Array, np.random.Generator, int], Array]  # [B, d], steps -> [B, steps]
    log_likelihood: Callable[[Array, Array], float]  # [d], [steps]

    def exact_posterior(self, x: Array, rng: np.random.Generator, draws: int = 1000) -> Array:
        """Importance resampling from a Student-t at the mode that is nearest the truth.

        A quartic stands in for the log density, where it is within 0.02 nats of it.
        """

        def energy(b: Array) -> float:
            with np.errstate(all="ignore"):
                value = 0.5 * np.sum(
                    ((b - self.prior_mean) / self.prior_sd) ** 2
                ) - self.log_likelihood(b, x)
            return value if np.isfinite(value) else 1e30

        unit = self.prior_sd / np.sqrt(len(x))
        mode = optimize.minimize(
            lambda u: energy(self.truth + unit * u), 0 * unit, jac="3-point", tol=1e-2
        ).x
        shape = np.linalg.inv(_hessian(lambda u: energy(self.truth + unit * (mode + u)), len(unit)))
        proposal = stats.multivariate_t(
            self.truth + unit * mode, 1.2 * shape * np.outer(unit, unit), df=6, seed=rng
        )
        terms = PolynomialFeatures(4)
        known = proposal.rvs(2 * terms.fit(mode[None]).n_output_features_ + 30)
        design, energies = terms.transform((known - proposal.loc) / unit), [*map(energy, known)]
        coefficients, squares = np.linalg.lstsq(design, energies)[:2]
        points = proposal.rvs(2 * draws)
        if squares.size and squares < 0.02**2 * len(known):
            energies = terms.transform((points - proposal.loc) / unit) @ coefficients
            energies[proposal.logpdf(points) < proposal.logpdf(known).min() - 2] = np.inf
        else:
            energies = np.array([*map(energy, points)])
        weights = special.softmax(-energies - proposal.logpdf(points))
        if 1 / np.sum(weights**2) < draws / 2:
            raise RuntimeError("this posterior is too far from Gaussian for importance sampling")
        return points[rng.choice(len(points), draws, p=weights)]


def _arma(b: Array, rng: np.random.Generator, steps: int) -> Array:
    noise = rng.standard_normal((len(b), steps))
    return np.stack(
        [
            level
            + np.exp(log_noise) * signal.lfilter([1, np.tanh(moving)], [1, -np.tanh(memory)], e)
            for (level, memory, moving, log_noise), e in zip(b, noise, strict=True)
        ]
    )


def _arma_likelihood(b: Array, x: Array) -> float:
    shocks = signal.lfilter([1, -np.tanh(b[1])], [1, np.tanh(b[2])], x - b[0])
    return -0.5 * np.sum(shocks**2) * np.exp(-2 * b[3]) - len(x) * b[3]


def _volatility(b: Array, rng: np.random.Generator, steps: int) -> Array:
    """Returns whose log variance is a hidden stationary autoregression."""
    memory, state, path = special.expit(b[:, 1]), rng.standard_normal(len(b)), []
    for _ in range(steps):
        state = memory * state + np.sqrt(1 - memory**2) * rng.standard_normal(len(b))
        path.append(np.exp((b[:, 0] + np.exp(b[:, 2]) * state) / 2) * rng.standard_normal(len(b)))
    return np.stack(path, 1)


def _volatility_likelihood(b: Array, x: Array) -> float:
    grid, memory = np.linspace(-4.5, 4.5, 64), special.expit(b[1])
    move = special.softmax(-0.5 * (grid - memory * grid[:, None]) ** 2 / (1 - memory**2), 1)
    seen = stats.norm.pdf(x[:, None], 0, np.exp((b[0] + np.exp(b[2]) * grid) / 2))
    return _filter(special.softmax(-0.5 * grid**2), move, seen)


def _ricker(b: Array, rng: np.random.Generator, steps: int) -> Array:
    """Poisson counts of a hidden, chaotic population that starts at 1 (the model of Wood, 2010)."""
    state, path = np.zeros(len(b)), []
    for _ in range(steps):
        state = b[:, 0] + state - np.exp(state) + np.exp(b[:, 1]) * rng.standard_normal(len(b))
        path.append(rng.poisson(np.exp(b[:, 2] + state)))
    return np.stack(path, 1)


def _ricker_likelihood(b: Array, x: Array) -> float:
    grid = np.r_[np.arange(-16, 0, 0.16), np.arange(0, 4, 0.04)]
    widths = np.gradient(grid)

    def after(state: Array) -> Array:
        return widths * stats.norm.pdf(grid, b[0] + state - np.exp(state), np.exp(b[1]))

    values, index = np.unique(x, return_inverse=True)
    return _filter(
        after(np.zeros(())),
        after(grid[:, None]),
        stats.poisson.pmf(values[:, None], np.exp(b[2] + grid))[index],
    )


def _outbreak_means(b: Array, before: Array, t: Array | int) -> Array:
    season = np.exp(b[..., 0] + b[..., 1] * np.sin(2 * np.pi * t / 52))
    return season + special.expit(b[..., 2]) * before


def _outbreaks(b: Array, rng: np.random.Generator, steps: int) -> Array:
    """Weekly negative binomial counts: seasonal imports, and a share of the week before."""
    size, path = np.exp(b[:, 3]), [np.zeros(len(b))]
    for t in range(steps):
        path.append(rng.poisson(_outbreak_means(b, path[-1], t) * rng.gamma(size) / size))
    return np.stack(path[1:], 1)


def _outbreaks_likelihood(b: Array, x: Array) -> float:
    mean, size = _outbreak_means(b, np.append(0, x[:-1]), np.arange(len(x))), np.exp(b[3])
    return stats.nbinom.logpmf(x, size, size / (size + mean)).sum()


def _regimes(b: Array, rng: np.random.Generator, steps: int) -> Array:
    """Two gauges, whose levels and noise follow one hidden switch."""
    flips = rng.random((len(b), steps)) < special.expit(b[:, :1])
    state = (flips.cumsum(1) + rng.integers(2, size=(len(b), 1)))[..., None] % 2
    noise = np.exp(state * b[:, None, 3:]) * rng.standard_normal((len(b), steps, 2))
    return state * np.exp(b[:, None, 1:3]) + noise


def _regimes_likelihood(b: Array, x: Array) -> float:
    flip, state = special.expit(b[0]), np.arange(2)[:, None]
    seen = stats.norm.pdf(x[:, None], state * np.exp(b[1:3]), np.exp(state * b[3])).prod(2)
    return _filter(np.full(2, 0.5), np.array([[1 - flip, flip], [flip, 1 - flip]]), seen)


def _filter(belief: Array, move: Array, seen: Array) -> float:
    """The forward algorithm on a grid."""
    totals = np.empty(len(seen))
    for t, chance in enumerate(seen):
        totals[t] = belief @ chance
        belief = (belief * chance / totals[t]) @ move
    return np.log(totals).sum()


def _series(names: str, mean: list, sd: list, truth: list, *functions: Callable) -> Series:
    return Series(
        tuple(names.split()), *(np.array(v, float) for v in (mean, sd, truth)), *functions
    )


SERIES = {
    "arma": _series(
        "level memory moving log_noise",
        [0, 0, 0, 0],
        [2, 1, 1, 1],
        [1, 0.9, 0.5, -0.5],
        _arma,
        _arma_likelihood,
    ),
    "volatility": _series(
        "level memory log_swing",
        [0, 2, -0.3],
        [1.5, 1, 0.5],
        [-1, 2.6, 0],
        _volatility,
        _volatility_likelihood,
    ),
    "ricker": _series(
        "growth log_noise log_scale",
        [3, -1, 2],
        [0.5, 0.5, 0.5],
        [2.9, -1.2, 2.3],
        _ricker,
        _ricker_likelihood,
    ),
    "outbreaks": _series(
        "imports season passed_on log_size",
        [1, 0.5, 0, 2],
        [1, 0.5, 1, 0.7],
        [1.5, 0.9, 0.4, 1.7],
        _outbreaks,
        _outbreaks_likelihood,
    ),
    "regimes": _series(
        "flip first second log_noise",
        [-3, 0, 0, 0],
        [1, 0.5, 0.5, 0.5],
        [-3.4, 0.2, -0.4, 0.3],
        _regimes,
        _regimes_likelihood,
    ),
}
