"""A hierarchy of drift-diffusion participants, beside MCMC on the exact likelihood.

    python -m benchmarks.study [--groups 200] [--shared] [--seeds 0 1 ...]
    python -m benchmarks.study --groups 10000 --alone        # time and memory

Groups have 10 to 400 trials. Drifts are Normal and boundaries log-normal in the population. The
delay is each group's own, and so is the start unless it is `--shared`.
"""

import argparse
import resource
import time

import numpy as np
import pandas as pd
from scipy import stats
from tensorflow_probability import distributions as tfd

from benchmarks.decisions import HIGH, LOW, NAMES, simulate
from benchmarks.metropolis import WARMUP, effective, exact_chain
from dim_zoo import HierarchicalModel, load

PRIOR = {
    "drift_mean": stats.norm(0, 1),
    "drift_spread": stats.halfnorm(0, 1),
    "boundary_log": stats.norm(0.3, 0.2),
    "boundary_spread": stats.halfnorm(0, 0.2),
}
TRUTH = np.array([0.6, 0.5, 0.3, 0.12])


def population(params):
    return {
        "drift": tfd.Normal(params["drift_mean"], params["drift_spread"]),
        "boundary": tfd.LogNormal(params["boundary_log"], params["boundary_spread"]),
    }


def observe(groups, shared, rng):
    truths = rng.uniform(LOW, HIGH, (groups, 4))
    truths[:, 0] = rng.normal(*TRUTH[:2], groups).clip(LOW[0], HIGH[0])
    truths[:, 1] = rng.lognormal(*TRUTH[2:], groups).clip(LOW[1], HIGH[1])
    truths[:, 2] = 0.45 if shared else truths[:, 2]
    sizes = rng.integers(10, 401, groups)
    return truths, [simulate(np.tile(b, (n, 1)), rng) for b, n in zip(truths, sizes)]


def run(args, seed):
    rng = np.random.default_rng(seed)
    truths, datasets = observe(args.groups, args.shared, rng)
    start = time.perf_counter()
    prior = PRIOR | ({"start": stats.uniform(LOW[2], HIGH[2] - LOW[2])} if args.shared else {})
    study = HierarchicalModel(load(args.base), prior, population, seed=seed)
    study.fit(datasets, verbose=0)
    phi, groups = study.sample_posterior(2000), study.sample_groups(2000)
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{seconds:.1f} s, {peak:.2f} GiB, {study.effective_draws:.0f} effective draws")
    if args.alone:
        return
    start = time.perf_counter()
    b, exact = exact_chain(datasets, truths, args.sweeps, rng, TRUTH, args.shared)
    least = min(effective(exact).min(), np.quantile(effective(b[::5]), 0.05))
    needed = (time.perf_counter() - start) * (WARMUP + (1 - WARMUP) * study.effective_draws / least)
    print(f"MCMC has {least:.0f} effective draws, and needs {needed:.0f} s for as many as ours")
    rows = {}
    pairs = [(k, v[:, None], exact[:, i, None]) for i, (k, v) in enumerate(phi.items())]
    pairs += [(f"each {name}", groups[name].T, b[..., i]) for i, name in enumerate(NAMES)]
    for name, ours, theirs in pairs:
        offset, width = np.abs(ours.mean(0) - theirs.mean(0)), ours.std(0) / theirs.std(0)
        rows[name] = np.quantile([offset / theirs.std(0), width], [0, 0.5, 1], axis=1).T.ravel()[1:]
    columns = ["median offset", "worst", "narrowest", "median width", "widest"]
    print(pd.DataFrame(rows, columns).T.round(2).to_string())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--base", default="drift_diffusion")
    parser.add_argument("--groups", type=int, default=200)
    parser.add_argument("--shared", action="store_true")
    parser.add_argument("--alone", action="store_true", help="without MCMC")
    parser.add_argument("--sweeps", type=int, default=20_000, help="of MCMC")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    args = parser.parse_args()
    for seed in args.seeds:
        run(args, seed)


if __name__ == "__main__":
    main()
