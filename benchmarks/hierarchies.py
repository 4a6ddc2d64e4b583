"""Local latents and covariates: eight schools, hidden levels, and 20 regression coefficients.

python -m benchmarks.hierarchies --data FOLDER     # it holds eight_schools/
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from tensorflow_probability import distributions as tfd

import dim_zoo as dz
from benchmarks.problems import PROBLEMS, score

N = 10_000


def gaps(draws, mean, sd):
    """The worst error of a mean, in standard deviations, and the extreme ratios of spreads."""
    ratios = draws.std(0) / sd
    offset = np.max(np.abs(draws.mean(0) - mean) / sd)
    return {"offset": offset, "narrowest": ratios.min(), "widest": ratios.max()}


def eight_schools(seed, data):
    def simulator(params, rng, error):
        effect = rng.normal(params["mu"], params["tau"])
        return rng.normal(effect, error), {"effect": effect}

    schools = pd.read_csv(data / "eight_schools/schools.csv")
    stan = pd.read_csv(data / "eight_schools/reference_draws.csv").to_numpy()
    prior = {"mu": tfd.Normal(0.0, 5.0), "tau": tfd.HalfCauchy(0.0, 5.0)}
    model = dz.SimulatorModel(simulator, prior, seed=seed)
    model.fit(schools["standard_error"], schools["estimate"], verbose=0)
    effects = model.sample_locals(schools["estimate"], 10_000, schools["standard_error"])
    draws = np.column_stack([effects["effect"], *model.sample_posterior(10_000).values()])
    yield "eight schools, worst of 10", gaps(draws, stan.mean(0), stan.std(0))


def groups(seed, data):
    def simulator(params, rng):
        mean, log_spread, log_noise = params["beta"].T
        level = rng.normal(mean, np.exp(log_spread))
        return rng.normal(level, np.exp(log_noise), (5, len(level))).T, {"level": level}

    problem = PROBLEMS["groups"]
    x = problem.observe(N, seed)
    prior = {"beta": tfd.Normal(problem.prior_mean, problem.prior_sd)}
    model = dz.SimulatorModel(simulator, prior, seed=seed)
    model.fit(x, verbose=0)
    exact = problem.exact_posterior(x)
    yield "groups, globals", score(model.sample_posterior(2000)["beta"], exact)
    above, below = np.exp(-2 * exact[:, 1:2]), 5 * np.exp(-2 * exact[:, 2:])
    means = (above * exact[:, :1] + below * x[:200].mean(1)) / (above + below)
    sd = np.sqrt(np.mean(1 / (above + below)) + means.var(0))
    levels = model.sample_locals(x[:200], 4000)["level"]
    yield "groups, worst of 200 levels", gaps(levels, means.mean(0), sd)


def regression(seed, data):
    def simulator(params, rng, context):
        return rng.normal(np.sum(params["slopes"] * context, 1))

    rng = np.random.default_rng(seed)
    context = rng.standard_normal((N, 20))
    x = simulator({"slopes": rng.standard_normal(20)}, rng, context)
    model = dz.SimulatorModel(simulator, {"slopes": tfd.Normal(np.zeros(20), 1.0)}, seed=seed)
    model.fit(context, x, verbose=0)
    covariance = np.linalg.inv(context.T @ context + np.eye(20))
    exact = rng.multivariate_normal(covariance @ context.T @ x, covariance, 20_000)
    yield "regression", score(model.sample_posterior(20_000)["slopes"], exact)


def main() -> None:
    cases = {case.__name__: case for case in (eight_schools, groups, regression)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--cases", nargs="+", default=list(cases), choices=list(cases))
    parser.add_argument("--seeds", type=int, nargs="+", default=range(3))
    args = parser.parse_args()
    for case in args.cases:
        for seed in args.seeds:
            for name, scores in cases[case](seed, args.data):
                print(f"{name}, seed {seed}:", pd.Series(scores).round(2).to_dict(), flush=True)


if __name__ == "__main__":
    main()
