"""The designs of the `sir` and `lotka_volterra` checkpoints, and their exact posteriors."""

import numpy as np
from scipy import special, stats
from tensorflow_probability import distributions as tfd

import dim_zoo as dz
from dim_zoo.dynamics import equations


def ten_year_cycles(**options):
    """The design of `lotka_volterra`: the default's, with a prior that one head can cover."""
    medians_and_spreads = {
        ("birth", "death"): (0.65, 0.25),
        ("predation", "conversion"): (0.025, 0.35),
        ("prey_0",): (30, 0.5),
        ("predator_0",): (10, 0.5),
        ("prey_noise", "predator_noise"): (0.25, 0.35),
    }
    prior = {
        name: tfd.LogNormal(float(np.log(median)), spread)
        for names, (median, spread) in medians_and_spreads.items()
        for name in names
    }
    return dz.LotkaVolterra(prior=prior, **options)


def log_likelihood(model):
    """`f(params, x)`: the exact log likelihood of all of x for each draw, up to a constant."""
    design, prior = model.design, model.prior.given
    if isinstance(model, dz.SIR):
        start = {"susceptible": 1 - 1e-6, "infected": 1e-6}
        shares = dz.ODEModel(equations.sir, prior, design.times, start, observed="infected")

        def binomial(params, x):
            share = shares.run_simulator(params).astype(float).clip(1e-30)
            return np.log(share) @ x.sum(0) + np.log1p(-share) @ (design.trials - x).sum(0)

        return binomial
    paths = dz.ODEModel(equations.lotka_volterra, prior, design.times, design.initial)

    def lognormal(params, x):
        log_x = np.log(x.astype(float))
        squares = (np.log(paths.run_simulator(params).clip(1e-30)) - log_x.mean(0)) ** 2
        noise = np.stack([params["prey_noise"], params["predator_noise"]], 1)[:, None]
        return -len(x) * np.sum((squares + log_x.var(0)) / (2 * noise**2) + np.log(noise), (1, 2))

    return lognormal


def exact_posterior(model, likelihood, x, truth, rng):
    """Log parameters, by adaptive importance resampling from a Student-t begun at the truth."""
    mean, cov = np.log(np.hstack(list(truth.values()))), 1e-3 * np.eye(len(truth)) / len(x)
    for _ in range(30):
        proposal = stats.multivariate_t(mean, 1.5 * cov, df=5, seed=rng)
        points = proposal.rvs(16_384)
        params = dict(zip(model.prior.given, np.exp(points.clip(-30, 7).T)))
        prior = sum(d.log_prob(np.float32(params[k])).numpy() for k, d in model.prior.given.items())
        log_weights = likelihood(params, x) + prior + points.sum(1) - proposal.logpdf(points)
        log_weights = np.nan_to_num(log_weights, nan=-np.inf)
        for power in 0.7 ** np.arange(60):  # flatten the weights until enough of them count
            weights = special.softmax(power * log_weights)
            if 1 / np.sum(weights**2) > 500:
                break
        if power == 1 and 1 / np.sum(weights**2) > 4000:
            return points[rng.choice(len(points), 4000, p=weights)]
        mean, cov = weights @ points, np.cov(points.T, aweights=weights)
    raise RuntimeError("importance sampling did not find this posterior")
