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
import tensorflow_probability as tfp
from scipy import stats
from tensorflow_probability import distributions as tfd

import dim_zoo as dz
from benchmarks.decisions import HIGH, LOW, NAMES, log_density, simulate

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


def exact_chain(datasets, start, shared, sweeps, rng):
    """Metropolis within Gibbs, over all groups at once, begun at the truth.

    Each group learns its own proposal covariance in the first fifth, which is then dropped.
    """
    x, sizes = np.vstack(datasets), np.array([len(x) for x in datasets])
    group, starts = np.repeat(np.arange(len(sizes)), sizes), sizes.cumsum() - sizes

    def likelihoods(b):
        inside = np.all((b > LOW) & (b < HIGH), 1)
        sums = np.add.reduceat(log_density(b.clip(LOW, HIGH)[group], x), starts)
        return np.where(inside & np.isfinite(sums), sums, -np.inf)

    def pooled(b, phi):
        logs = np.log(b[:, 1].clip(1e-9))
        white = (np.stack([b[:, 0], logs], 1) - phi[::2]) / phi[1::2]
        return -np.sum(white**2, 1) / 2 - np.log(phi[1] * phi[3]) - logs

    def hyper(b, phi):
        prior = -np.sum(((phi - [0, 0, 0.3, 0]) / [1, 1, 0.2, 0.2]) ** 2) / 2
        return prior + pooled(b, phi).sum() if phi[1::2].min() > 0 else -np.inf

    free = np.array([1, 1, not shared, 1])
    roots = np.diag([0.7, 0.3, 0.2, 0.02] * free) / np.sqrt(sizes)[:, None, None]
    b, phi, current, chain = start.copy(), TRUTH, likelihoods(start), []
    for sweep in range(sweeps):
        new = b + np.einsum("gij,gj->gi", roots, rng.standard_normal(b.shape))
        found = likelihoods(new)
        gain = found - current + pooled(new, phi) - pooled(b, phi)
        accept = gain > -rng.exponential(size=len(b))
        b, current = np.where(accept[:, None], new, b), np.where(accept, found, current)
        if shared:
            new = b + [0, 0, rng.normal(0, 0.8 / len(x) ** 0.5), 0]
            if (found := likelihoods(new)).sum() - current.sum() > -rng.exponential():
                b, current = new, found
        for _ in range(3):
            new = phi + TRUTH[[1, 1, 3, 3]] * rng.standard_normal(4) / len(b) ** 0.5
            if hyper(b, new) - hyper(b, phi) > -rng.exponential():
                phi = new
        chain.append((b, np.append(phi, b[0, 2:3][:shared])))
        if sweep in (sweeps // 20, sweeps // 10, sweeps // 5):
            seen = np.array([b for b, _ in chain[sweep // 3 :]])
            seen = (seen - seen.mean(0)) * free
            covariances = np.einsum("tgi,tgj->gij", seen, seen) / len(seen) + 1e-12 * np.eye(4)
            roots = 1.2 * np.linalg.cholesky(covariances) * free[:, None]
    return map(np.array, zip(*chain[sweeps // 5 :]))


def effective(chains):
    """For draws along the first axis."""
    return tfp.mcmc.effective_sample_size(chains, filter_beyond_positive_pairs=True).numpy()


def run(args, seed):
    rng = np.random.default_rng(seed)
    truths, datasets = observe(args.groups, args.shared, rng)
    start = time.perf_counter()
    prior = PRIOR | ({"start": stats.uniform(LOW[2], HIGH[2] - LOW[2])} if args.shared else {})
    study = dz.HierarchicalModel(dz.load(args.base), prior, population, seed=seed)
    study.fit(datasets, verbose=0)
    phi, groups = study.sample_posterior(2000), study.sample_groups(2000)
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{seconds:.1f} s, {peak:.2f} GiB, {study.effective_draws:.0f} effective draws")
    if args.alone:
        return
    start = time.perf_counter()
    b, exact = exact_chain(datasets, truths, args.shared, args.sweeps, rng)
    least = min(effective(exact).min(), np.quantile(effective(b[::5]), 0.05))
    needed = (time.perf_counter() - start) * (0.2 + 0.8 * study.effective_draws / least)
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
