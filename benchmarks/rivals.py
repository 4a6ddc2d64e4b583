"""Pairs of models, and models with a discrete parameter, whose exact answers come from a grid."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

import dim_zoo as dz


@dataclass
class Known:
    """A SciPy law of one observation, `law(**params[, context])`, with a prior of SciPy's laws."""

    law: Callable
    prior: dict
    covariates: bool = False

    def model(self, **options):
        def simulator(params, rng, *context):
            rows = len(next(iter(params.values())))
            return self.law(*context, **params).rvs(rows, random_state=rng)

        return dz.SimulatorModel(simulator, self.prior, **options)

    def observe(self, size, rng, truth=None):
        """`(x,)` or `(context, x)`, by default at a truth from the prior."""
        truth = truth or {name: law.rvs(random_state=rng) for name, law in self.prior.items()}
        context = [rng.standard_normal(size)] * self.covariates
        return *context, self.law(*context, **truth).rvs(size, random_state=rng)

    def log_evidence(self, data, **fixed):
        """log p(x | fixed), on a grid of the priors' quantiles that closes in on the posterior."""
        free = {name: law for name, law in self.prior.items() if name not in fixed}
        *context, x = data
        box, count = [(1e-9, 1 - 1e-9)] * len(free), {1: 400, 2: 50, 3: 18}[len(free)]
        found = [np.inf]
        for _ in range(40):
            axes = [np.linspace(low, high, 2 * count + 1)[1::2] for low, high in box]
            grid = [u.reshape(-1, 1) for u in np.meshgrid(*axes, indexing="ij")]
            params = {name: law.ppf(u) for (name, law), u in zip(free.items(), grid)}
            law = self.law(*context[: self.covariates], **params, **fixed)
            logs = (law.logpmf if hasattr(law.dist, "pmf") else law.logpdf)(x).sum(1)
            steps = [(high - low) / count for low, high in box]
            if not np.isfinite(logs).any():
                return -np.inf
            found.append(special.logsumexp(logs) + np.log(steps).sum())
            if np.ptp(found[-3:]) < 0.02:
                return found[-1]
            near = [u[logs > logs.max() - 12] for u in grid]
            box = [
                (max(u.min() - 2 * h, 1e-9), min(u.max() + 2 * h, 1 - 1e-9))
                for u, h in zip(near, steps)
            ]
        raise RuntimeError(f"The grid did not settle: {found[-3:]}.")


class Either:
    """The second law where `switch` is 1, and the first elsewhere."""

    def __init__(self, switch, first, second):
        self.switch, self.laws, self.dist = switch, (second, first), first.dist

    def __getattr__(self, method):
        return lambda *args, **kwargs: np.where(
            self.switch == 1, *(getattr(law, method)(*args, **kwargs) for law in self.laws)
        )


MEAN, SPREAD = stats.norm(0, 3), stats.lognorm(1)
NORMAL = Known(lambda mean, spread: stats.norm(mean, spread), {"mean": MEAN, "spread": SPREAD})
RATE = stats.lognorm(1, scale=4)

PAIRS = {
    "laplace": (NORMAL, Known(lambda mean, spread: stats.laplace(mean, spread), NORMAL.prior)),
    "zero_mean": (
        Known(lambda spread: stats.norm(0, spread), {"spread": SPREAD}),
        Known(NORMAL.law, {"mean": stats.norm(0, 0.3), "spread": SPREAD}),
    ),
    "dispersion": (
        Known(lambda rate: stats.poisson(rate), {"rate": RATE}),
        Known(
            lambda rate, shape: stats.nbinom(shape, shape / (shape + rate)),
            {"rate": RATE, "shape": stats.lognorm(1, scale=15)},
        ),
    ),
    "gamma": (
        Known(
            lambda mean, cv: stats.gamma(cv**-2, scale=mean * cv**2),
            {"mean": SPREAD, "cv": stats.uniform(0.15, 0.45)},
        ),
        Known(
            lambda mean, cv: stats.lognorm(cv, scale=mean * np.exp(-(cv**2) / 2)),
            {"mean": SPREAD, "cv": stats.uniform(0.15, 0.45)},
        ),
    ),
    "slope": (
        NORMAL,
        Known(
            lambda c, mean, slope, spread: stats.norm(mean + slope * c * spread, spread),
            {"mean": MEAN, "slope": stats.norm(0, 0.25), "spread": SPREAD},
            covariates=True,
        ),
    ),
    "logistic": (NORMAL, Known(lambda mean, spread: stats.logistic(mean, spread), NORMAL.prior)),
}

DISCRETE = {
    "binomial": Known(
        lambda k, p: stats.binom(k, p), {"k": stats.randint(5, 21), "p": stats.beta(4, 2)}
    ),
    "switch": Known(
        lambda k, mean, spread: Either(k, stats.norm(mean, spread), stats.laplace(mean, spread)),
        {"k": stats.bernoulli(0.5), **NORMAL.prior},
    ),
    "stages": Known(
        lambda k, scale: stats.gamma(k, scale=scale), {"k": stats.poisson(6, 1), "scale": SPREAD}
    ),
    "tails": Known(
        lambda k, mean: stats.t(k, mean),
        {"k": stats.rv_discrete(values=([2, 3, 5, 8, 30], [0.2] * 5)), "mean": MEAN},
    ),
}
