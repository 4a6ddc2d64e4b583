"""Two more problems with exact posteriors, on which no default was tuned."""

import numpy as np
from scipy import special

from benchmarks.problems import Array, Problem

# Lifetimes of three parts with a Weibull law, each watched until time 2.


def _lifetimes(beta: Array, rng: np.random.Generator) -> Array:
    scale = np.exp(beta[:, :1] + beta[:, 2:] * np.arange(3))
    times = scale * rng.exponential(size=scale.shape) ** np.exp(-beta[:, 1:2])
    return times.clip(max=2).astype(np.float32)


def _lifetimes_log_likelihood(beta: Array, x: Array) -> float:
    log_hazard = np.exp(beta[1]) * (np.log(x.astype(np.float64)) - beta[0] - beta[2] * np.arange(3))
    return np.sum((x < 2) * (beta[1] + log_hazard) - np.exp(log_hazard))


# Twelve weekly counts of cases: each week's are Poisson around imports plus those passed on.


def _cases_mean(beta: Array, before: Array) -> Array:
    imports, passed_on, damping = np.exp(beta[..., 0]), np.exp(beta[..., 1]), np.exp(beta[..., 2])
    return imports + passed_on * before / (1 + damping * before)


def _cases(beta: Array, rng: np.random.Generator) -> Array:
    weeks = [np.ones(len(beta))]
    for _ in range(12):
        weeks.append(rng.poisson(_cases_mean(beta, weeks[-1])))
    return np.stack(weeks[1:], 1).astype(np.float32)


def _cases_log_likelihood(beta: Array, x: Array) -> float:
    mean = _cases_mean(beta, np.hstack([np.ones((len(x), 1)), x[:, :-1]]))
    return np.sum(special.xlogy(x.astype(np.float64), mean) - mean)


OWN_PROBLEMS = {
    "lifetimes": Problem(
        ("log_scale", "log_shape", "trend"),
        *np.array([[0, 0, 0], [1, 0.5, 0.5], [0.3, 0.5, -0.2]]),
        _lifetimes,
        _lifetimes_log_likelihood,
    ),
    "cases": Problem(
        ("log_imports", "log_passed_on", "log_damping"),
        *np.array([[0, 0, -3], [1, 0.5, 0.7], [-0.3, 0.4, -3.2]]),
        _cases,
        _cases_log_likelihood,
    ),
}
