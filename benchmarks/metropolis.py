"""MCMC on the exact drift-diffusion likelihood, for many data sets at once."""

import numpy as np
import tensorflow_probability as tfp

from benchmarks.decisions import HIGH, LOW, log_density

WARMUP = 0.2


def exact_chain(datasets, start, sweeps, rng, population=None, shared=False):
    """Metropolis within Gibbs, over all groups at once, begun at the truth.

    Each group learns its own proposal covariance in the first fifth, which is then dropped. With a
    `population`, the true φ of `benchmarks.study`, the groups are pooled as they are there.
    """
    x, sizes = np.vstack(datasets), np.array([len(x) for x in datasets])
    group, starts = np.repeat(np.arange(len(sizes)), sizes), sizes.cumsum() - sizes

    def likelihoods(b):
        inside = np.all((b > LOW) & (b < HIGH), 1)
        sums = np.add.reduceat(log_density(b.clip(LOW, HIGH)[group], x), starts)
        return np.where(inside & np.isfinite(sums), sums, -np.inf)

    def pooled(b, phi):
        if population is None:
            return 0
        logs = np.log(b[:, 1].clip(1e-9))
        white = (np.stack([b[:, 0], logs], 1) - phi[::2]) / phi[1::2]
        return -np.sum(white**2, 1) / 2 - np.log(phi[1] * phi[3]) - logs

    def hyper(b, phi):
        prior = -np.sum(((phi - [0, 0, 0.3, 0]) / [1, 1, 0.2, 0.2]) ** 2) / 2
        return prior + pooled(b, phi).sum() if phi[1::2].min() > 0 else -np.inf

    free = np.array([1, 1, not shared, 1])
    roots = np.diag([0.7, 0.3, 0.2, 0.02] * free) / np.sqrt(sizes)[:, None, None]
    b, phi, current, chain = start.copy(), population, likelihoods(start), []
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
        for _ in range(0 if population is None else 3):
            new = phi + population[[1, 1, 3, 3]] * rng.standard_normal(4) / len(b) ** 0.5
            if hyper(b, new) - hyper(b, phi) > -rng.exponential():
                phi = new
        chain.append((b, np.append(phi, b[0, 2:3][:shared])))
        if sweep in (sweeps // 20, sweeps // 10, sweeps // 5):
            seen = np.array([b for b, _ in chain[sweep // 3 :]])
            seen = (seen - seen.mean(0)) * free
            covariances = np.einsum("tgi,tgj->gij", seen, seen) / len(seen) + 1e-12 * np.eye(4)
            roots = 1.2 * np.linalg.cholesky(covariances) * free[:, None]
    return map(np.array, zip(*chain[int(WARMUP * sweeps) :]))


def effective(chains):
    """For draws along the first axis."""
    return tfp.mcmc.effective_sample_size(chains, filter_beyond_positive_pairs=True).numpy()
