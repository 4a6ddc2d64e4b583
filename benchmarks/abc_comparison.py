"""The comparison of Tran et al. (2017): the negative log density of the true rates.

    python -m benchmarks.abc_comparison --peer-python peers/bin/python

The problem is `predator_prey`, whose exact posterior is known. Each method's density is that of
a Gaussian fitted to its draws of the four log rates. Lower is better.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy import stats

import dim_zoo as dz
from benchmarks.fitting import build, draw
from benchmarks.peers import run_peer
from benchmarks.problems import PROBLEMS

PROBLEM = PROBLEMS["predator_prey"]
ABC = ("rejection", "MCMC", "SMC")


def negative_log_density(draws, weights=None) -> float:
    mean, cov = np.average(draws, 0, weights), np.cov(np.transpose(draws), aweights=weights)
    return -float(stats.multivariate_normal(mean, cov).logpdf(PROBLEM.truth))


def run(method, size, seed, args) -> tuple[float, int]:
    """One method's score, and the series that it simulated."""
    if method in ABC:
        settings = {"method": method, "size": size, "seed": seed, "proposals": args.proposals}
        result = run_peer(args.peer_python, "abc_posterior", **settings)
        return negative_log_density(result["draws"], result["weights"]), result["simulations"]
    x = PROBLEM.observe(size, seed)
    if method == "exact":
        return negative_log_density(PROBLEM.exact_posterior(x)), 0
    model = build(PROBLEM, seed=seed, method=method)
    with warnings.catch_warnings(action="ignore", category=dz.MisfitWarning):
        model.fit(x, verbose=0)
    return negative_log_density(draw(model, 4000)), model.report.simulations


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", help="a Python that has pyABC")
    parser.add_argument("--methods", nargs="+", default=["exact", "calibrated", "published", *ABC])
    parser.add_argument("--sizes", type=int, nargs="+", default=[1, 100_000])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(3))
    parser.add_argument("--proposals", type=int, default=10_000, help="for each kind of ABC")
    args = parser.parse_args()
    if set(args.methods) & set(ABC) and not args.peer_python:
        parser.error("ABC needs --peer-python")

    rows = {}
    for size in args.sizes:
        for method in args.methods:
            scores, simulations = zip(*(run(method, size, seed, args) for seed in args.seeds))
            rows[size, method] = {
                "median": np.median(scores),
                **{f"seed {seed}": value for seed, value in zip(args.seeds, scores)},
                "simulated series": int(np.median(simulations)),
            }
    print(pd.DataFrame.from_dict(rows, orient="index").round(1).to_string())


if __name__ == "__main__":
    main()
