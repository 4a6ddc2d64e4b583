"""Two real records through `ODEModel`, beside MCMC on likelihoods that SciPy works out.

    python -m benchmarks.records [--theophylline Theoph.csv]

The concentrations of theophylline are from Boeckmann, Sheiner and Beal (1994), as R has them. The
boys in bed with influenza at a boarding school in 1978 are from the British Medical Journal (1978).
"""

import argparse
import time

import numpy as np
import pandas as pd
from scipy import integrate, stats
from tensorflow_probability import distributions as tfd

import dim_zoo as dz
from benchmarks.metropolis import effective
from benchmarks.problems import score

IN_BED = np.array([3, 8, 26, 76, 225, 298, 258, 233, 189, 128, 68, 29, 14, 4])
MEDIANS = {"absorption": 1.0, "elimination": 0.1, "volume": 0.5, "noise": 1.0}


def boarding_school(args):
    model = dz.SIR(range(1, 15), population=763, tested=None, start_time=0, seed=args.seed)
    model.fit(IN_BED, verbose=0)

    def log_posterior(logs):
        contact, recovery, first, noise = np.exp(logs)

        def drift(_, shares):
            s, i = shares.reshape(2, -1)
            return np.append(-contact * s * i, (contact * s - recovery) * i)

        start = np.append(1 - first / 763, first / 763)
        path = integrate.solve_ivp(
            drift, (0, 14), start, t_eval=range(1, 15), rtol=1e-7, atol=1e-12
        )
        mean, size = 763 * path.y[len(first) :].T, noise**-2
        prior = stats.norm.logpdf(logs[:3].T, np.log([0.5, 0.2, 10]), [1, 0.8, 1.5]).sum(1)
        counts = stats.nbinom.logpmf(IN_BED[:, None], size, size / (size + mean)).sum(0)
        return prior + stats.halfnorm.logpdf(noise, 0, 0.5) + logs[3] + counts

    return model, log_posterior, np.log([1.8, 0.5, 0.7, 0.3])


def theophylline(args):
    frame = pd.read_csv(args.theophylline)
    times, x, dose = (frame[name].to_numpy().reshape(12, 11) for name in ("Time", "conc", "Dose"))

    def drift(t, state, p):
        taken_up = p["absorption"] * state[0]
        return [-taken_up, taken_up / p["volume"] - p["elimination"] * state[1]]

    prior = {name: tfd.LogNormal(float(np.log(median)), 1.0) for name, median in MEDIANS.items()}
    settings = {"doses": "gut", "observed": "blood", "noise": "noise", "seed": args.seed}
    model = dz.ODEModel(drift, prior, 11, {"gut": 0, "blood": 0}, **settings)
    model.fit({"times": times, "gut": (0, dose[:, 0])}, x, verbose=0)

    def log_posterior(logs):
        up, out, volume, noise = np.exp(logs)[..., None, None]
        level = dose * up / (volume * (up - out)) * (np.exp(-out * times) - np.exp(-up * times))
        prior = stats.norm.logpdf(logs.T, np.log(list(MEDIANS.values()))).sum(1)
        return prior + stats.norm.logpdf(x, level, noise).sum((1, 2))

    return model, log_posterior, np.log([1.5, 0.08, 0.5, 1.5])


def metropolis(log_posterior, start, rng, chains=64, sweeps=1500):
    """Random-walk chains side by side, which learn one step from each other in the first half."""
    points = start + 0.05 * rng.standard_normal((chains, len(start)))
    current, kept = log_posterior(points.T), []
    for sweep in range(sweeps):
        if sweep < sweeps // 2:
            root = np.linalg.cholesky(np.cov(points.T))
        new = points + rng.standard_normal(points.shape) @ root.T
        accept = (found := log_posterior(new.T)) - current > -rng.exponential(size=chains)
        points, current = np.where(accept[:, None], new, points), np.where(accept, found, current)
        kept.append(points)
    return np.array(kept[sweeps // 2 :])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--theophylline", help="R's Theoph as a CSV file")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    for record in (boarding_school, *[theophylline] * bool(args.theophylline)):
        start = time.perf_counter()
        model, log_posterior, guess = record(args)
        ours = np.log(np.column_stack(list(model.sample_posterior(4000).values())))
        seconds = time.perf_counter() - start
        chains = metropolis(log_posterior, guess, np.random.default_rng(0))
        found = pd.Series(score(ours, chains.reshape(-1, len(guess)))).round(2).to_dict()
        print(f"{record.__name__}: {seconds:.1f} s, {found}; {model.misfit.message}")
        print(f"  MCMC has {effective(chains).sum(0).min():,.0f} effective draws", flush=True)


if __name__ == "__main__":
    main()
