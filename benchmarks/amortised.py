"""Posteriors from a pretrained head, against exact ones.

    python -m benchmarks.amortised drift_diffusion          # a checkpoint
    python -m benchmarks.amortised lifetimes bearings       # after a plain `pretrain()`

Each data set has its truth drawn from the prior.
"""

import argparse
import dataclasses
import time
import warnings

import numpy as np
import pandas as pd
from scipy import special

import dim_zoo as dz
from benchmarks import decisions, pretraining
from benchmarks.fitting import build
from benchmarks.own_problems import OWN_PROBLEMS
from benchmarks.problems import score
from benchmarks.series_problems import SERIES


def _decisions(model, x, truth, rng):
    return decisions.exact_posterior(x, rng, 4000), np.asarray


def _equations(model, x, truth, rng):
    likelihood = pretraining.log_likelihood(model)
    return pretraining.exact_posterior(model, likelihood, x, truth, rng), np.log


def _volatility(model, x, truth, rng):
    def coordinates(draws):
        return np.column_stack([draws[:, 0], special.logit(draws[:, 1]), np.log(draws[:, 2])])

    problem = dataclasses.replace(
        SERIES["volatility"],
        prior_mean=np.array([2 * np.log(model.units(x[0])[1]), 2.5, -0.3]),
        prior_sd=np.array([1, 1.3, 0.6]),
        truth=coordinates(np.column_stack(list(truth.values())))[0],
    )
    return problem.exact_posterior(x[0], rng), coordinates


def _own(problem):
    return lambda model, x, truth, rng: (
        problem.exact_posterior(x, 1000, truth["beta"][0]),
        np.asarray,
    )


EXACT = {"drift_diffusion": _decisions, "sir": _equations, "lotka_volterra": _equations}
EXACT["stochastic_volatility"] = _volatility
EXACT |= {name: _own(problem) for name, problem in OWN_PROBLEMS.items()}
"""For each, the exact draws, and the function that takes ours to their coordinates."""


def accuracy(model, name, size, seeds):
    """A row of scores for each seed whose exact posterior could be sampled."""
    rows = []
    for seed in seeds:
        truth = model.sample_prior(1, seed=1000 * size + seed)
        x = model.run_simulator({k: v.repeat(size, 0) for k, v in truth.items()}, seed=seed)
        try:
            exact, transform = EXACT[name](model, x, truth, np.random.default_rng(seed))
        except (RuntimeError, np.linalg.LinAlgError):
            continue
        with warnings.catch_warnings(action="ignore"):
            draws = model.sample_posterior(4000, seed, x=x)
        ours = transform(np.column_stack(list(draws.values())))
        rows.append(score(ours, exact) | {"flagged": draws.checks.flagged.iloc[0]})
    return pd.DataFrame(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=list(EXACT))
    parser.add_argument("--sizes", type=int, nargs="+", default=[20, 100, 400, 1000])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(10, 20))
    args = parser.parse_args()
    for name in args.names:
        if name in OWN_PROBLEMS:
            start, model = time.process_time(), build(OWN_PROBLEMS[name])
            model.pretrain(verbose=0)
            print(f"{name}: pretraining took {time.process_time() - start:.0f} CPU seconds")
        else:
            model = dz.load(name)
        for size in args.sizes:
            table = accuracy(model, name, size, args.seeds)
            offset, narrowest, widest, _ = table.median()
            print(
                f"{name} N = {size}: median {offset:.2f}, {narrowest:.2f} to {widest:.2f}; worst "
                f"{table.offset.max():.2f}, {table.narrowest.min():.2f} to "
                f"{table.widest.max():.2f}; {table.flagged.sum()} of {len(table)} flagged",
                flush=True,
            )


if __name__ == "__main__":
    main()
