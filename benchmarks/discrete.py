"""The posterior of a discrete parameter, and `log_prob`, against exact answers.

python -m benchmarks.discrete [--problems binomial ...] [--sizes 1 1000] [--seeds 0 1 ...]

The truth is drawn from the prior. The error of `log_prob` is its mean size over our draws.
"""

import argparse
import itertools
import time

import numpy as np
import pandas as pd
from scipy import special

from benchmarks.rivals import DISCRETE


def run(name, size, seed, simulations=None):
    known = DISCRETE[name]
    (x,) = data = known.observe(size, np.random.default_rng([seed, size]))
    start, model = time.process_time(), known.model(seed=seed, simulations=simulations)
    model.fit(x, verbose=0)
    draws = model.sample_posterior(10_000)
    cost = {"CPU s": time.process_time() - start, "simulations": model.report.simulations}

    values = np.flatnonzero(known.prior["k"].pmf(np.arange(40)))
    joint = [known.prior["k"].logpmf(k) + known.log_evidence(data, k=k) for k in values]
    exact, ours = special.softmax(joint), np.mean(draws["k"][:, None] == values, 0)

    def log_density(law, value):
        return (law.logpmf if hasattr(getattr(law, "dist", law), "pmf") else law.logpdf)(value)

    some = {name: value[:500] for name, value in draws.items()}
    log_prob = log_density(known.law(**some), x[:, None]).sum(0) - special.logsumexp(joint)
    log_prob += sum(log_density(law, some[name]) for name, law in known.prior.items())
    return {
        "total variation": np.abs(ours - exact).sum() / 2,
        "impossible": ours[exact == 0].sum(),
        "greatest mass": exact.max(),
        "log_prob error": np.abs(model.log_prob(some) - log_prob)[np.isfinite(log_prob)].mean(),
        **cost,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", default=list(DISCRETE), choices=list(DISCRETE))
    parser.add_argument("--sizes", type=int, nargs="+", default=[1, 1000])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(3))
    parser.add_argument("--simulations", type=int)
    args = parser.parse_args()
    rows = []
    for case in itertools.product(args.problems, args.sizes, args.seeds):
        rows.append(dict(zip(("problem", "N"), case)) | run(*case, args.simulations))
        print(pd.Series(rows[-1]).to_json(double_precision=3), flush=True)
    print(pd.DataFrame(rows).groupby(["problem", "N"]).agg(["median", "max"]).round(3).to_string())


if __name__ == "__main__":
    main()
