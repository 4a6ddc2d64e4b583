import itertools

import numpy as np
import pytest
import tensorflow as tf
from scipy import integrate, stats
from tensorflow_probability import distributions as tfd

import dim_zoo as dz
from dim_zoo.dynamics import Equation, equations, solvers

RATES = {"birth": 1.0, "predation": 0.004, "death": 0.8, "conversion": 0.002}
TIMES = np.array([0.5, 1.0, 2.0, 3.0])


def decay(t, state, params):
    return [-params["rate"] * state[0]]


def decay_model(drift=decay, **changes):
    design = {"prior": {"rate": tfd.LogNormal(-0.5, 0.5)}, "times": TIMES, "initial": {"mass": 2.0}}
    design |= {"start_time": 0, "noise": 0.1, "noise_law": "lognormal"}
    return dz.ODEModel(drift, **design | changes)


@pytest.mark.scale
def test_per_series_rates_with_missing_values_match_the_exact_posterior(tmp_path):
    prior = {"rate": tfd.LogNormal(-0.5, 0.5), "rate_spread": tfd.LogNormal(-1.2, 0.3)}
    model = decay_model(prior=prior, vary="rate")
    x = model.simulate({"rate": 0.7, "rate_spread": 0.3}, 200, seed=1)
    mask = np.random.default_rng(0).random(x.shape) > 0.25
    model.fit(np.where(mask, x, np.nan), mask=mask, verbose=0)

    # Each series' own log rate is integrated out on a grid.
    own = np.linspace(-2.5, 1.5, 801)
    residual = np.log(x / 2) + TIMES[:, None] * np.exp(own)
    likelihood = np.exp(-0.5 * np.sum(mask * residual**2, 1) / 0.1**2)
    centre, spread = np.mgrid[-0.5:-0.2:61j, -1.55:-0.85:61j].reshape(2, -1)
    population = stats.norm.pdf(own[:, None], centre, np.exp(spread))
    log_density = np.log(likelihood @ population).sum(0)
    log_density += stats.norm.logpdf(centre, -0.5, 0.5) + stats.norm.logpdf(spread, -1.2, 0.3)
    weights = np.exp(log_density - log_density.max())

    def moments(values, weights):
        mean = weights @ values / weights.sum(-1)
        return mean, np.sqrt(weights @ values**2 / weights.sum(-1) - mean**2)

    draws = model.sample_posterior(4000, seed=0)
    for name, values in (("rate", centre), ("rate_spread", spread)):
        mean, sd = moments(values, weights)
        assert np.log(draws[name]).mean() == pytest.approx(mean, abs=0.6 * sd)
        assert np.log(draws[name]).std() == pytest.approx(sd, rel=0.2)
    mean, sd = moments(own, likelihood * (population @ weights))
    rates = np.log(model.sample_locals(x, 500, mask=mask, seed=0)["rate"])
    assert np.sqrt(np.mean(((rates.mean(0) - mean) / sd) ** 2)) < 0.3
    assert np.median(rates.std(0) / sd) == pytest.approx(1, abs=0.15)

    model.save(tmp_path / "m.keras")
    loaded = dz.load(tmp_path / "m.keras")
    np.testing.assert_allclose(loaded.sample_posterior(4000, seed=0)["rate"], draws["rate"])
    with pytest.raises(ValueError, match="simulator=drift"):
        loaded.fit(x)
    loaded.attach(decay)
    again = loaded.clone().simulate({"rate": 0.7, "rate_spread": 0.3}, 200, seed=1)
    np.testing.assert_array_equal(again, x)


def test_process_noise_error_is_small_beside_the_posterior_of_100000_series(monkeypatch):
    """One step of the main job against two far finer ones, with the noise integrated exactly."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(3)
    picks = np.array(list(itertools.product(range(3), repeat=8)))
    weights = (weights / weights.sum())[picks].prod(1)
    kicks = tf.constant(nodes[picks].T.reshape(4, 2, -1), tf.float32)
    monkeypatch.setattr(
        solvers, "normal", lambda shape, _, i: tf.tile(kicks[i // 2], [shape[0] // 2, 1])
    )
    design = dz.LotkaVolterra.paper().design

    def moments(step, tolerance):
        @tf.function(jit_compile=True, autograph=False)
        def run(start):
            equation = Equation(equations.lotka_volterra, RATES, design.diffusion)
            state = tuple(tf.fill([len(picks)], value) for value in tf.unstack(start))
            options = {"start_time": 0, "step": step, "tolerance": tolerance}
            return solvers.solve(equation, state, [0.5], **options)[:, 0]

        for start in ([600.0, 200.0], [420.0, 370.0], [260.0, 260.0], [380.0, 160.0]):
            end = run(tf.constant(start)).numpy().astype(float)
            yield weights @ end, np.cov(end.T, aweights=weights, bias=True)

    pairs = zip(moments(design.step, design.tolerance), moments(design.step / 2, 1e-7))
    transitions = 100_000 * len(design.times)
    for (mean, covariance), (fine_mean, fine_covariance) in pairs:
        white = np.linalg.inv(np.linalg.cholesky(fine_covariance))
        error = np.abs(white @ (mean - fine_mean)).max()
        assert error < 0.15 / np.sqrt(transitions)
        # The noise is known, so an error in its covariance only rescales the posterior.
        np.testing.assert_allclose(white @ covariance @ white.T, np.eye(2), atol=1e-3)


def test_lotka_volterra_measures_the_solution_with_each_species_own_noise():
    truth = {"birth": 0.55, "predation": 0.028, "death": 0.8, "conversion": 0.024}
    truth |= {"prey_0": 34, "predator_0": 6, "prey_noise": 0.1, "predator_noise": 0.3}
    x = dz.LotkaVolterra(np.arange(1900, 1911)).simulate(truth, 4000, seed=0)
    exact = integrate.odeint(
        lambda y, t: [(0.55 - 0.028 * y[1]) * y[0], (0.024 * y[0] - 0.8) * y[1]], [34, 6], range(11)
    )
    residual = np.log(x / exact) / [0.1, 0.3]
    assert stats.kstest(residual.ravel(), "norm").pvalue > 0.01
    np.testing.assert_allclose(np.cov(residual.reshape(4000, -1).T), np.eye(22), atol=0.08)


def test_tied_form_uses_predation_as_the_death_rate():
    model = dz.LotkaVolterra([0, 1], tied=True, initial=(0, 10), noise=None)
    x = model.simulate({"birth": 1, "predation": 0.3, "conversion": 0.1}, 1)
    np.testing.assert_allclose(x[0, 1], [0, 10 * np.exp(-0.3)], rtol=1e-5)


def test_sir_counts_are_binomial_around_the_solution():
    model = dz.SIR([0, 10, 20, 40], population=5000, infected="infected_0", tested=200)
    x = model.simulate({"contact": 0.5, "recovery": 0.1, "infected_0": 50}, 20_000, seed=0)
    share = integrate.odeint(
        lambda y, t: [-0.5 * y[0] * y[1], (0.5 * y[0] - 0.1) * y[1]], [0.99, 0.01], model.times
    )[:, 1]
    np.testing.assert_allclose(x.mean(0), 200 * share, atol=0.15)
    np.testing.assert_allclose(x.var(0), 200 * share * (1 - share), rtol=0.04)


def test_poisson_counts_of_a_noisy_growth_and_a_failed_row():
    model = dz.ODEModel(
        lambda t, state, params: [params["growth"] * state[0] ** 2],
        {"growth": tfd.Normal(0.0, 1.0)},
        times=[0, 1],
        initial=[5.0],
        diffusion=lambda t, state, params: [0.2 * state[0]],
        noise_law="poisson",
    )
    x = model.clone().simulate({"growth": np.append(np.zeros(19_999), 3)}, 20_000, seed=0)[:, 1, 0]
    assert np.isnan(x[-1])
    assert x[:-1].mean() == pytest.approx(5, abs=0.06)
    assert x[:-1].var() == pytest.approx(5 + 25 * np.expm1(0.04), rel=0.04)


@pytest.mark.parametrize(
    "build",
    [
        lambda: dz.LotkaVolterra.paper(tied=True, vary="birth", seed=3),
        lambda: dz.SIR([0, 5], infected="infected_0", noise="noise", tested=50, simulations=500),
    ],
)
def test_ready_models_survive_their_config(build):
    model = build()
    twin = type(model).from_config(model.get_config())
    assert (twin.design, twin.drift) == (model.design, model.drift)
    assert twin.get_config() == model.get_config()


@pytest.mark.parametrize(("per_time", "per_animal"), [(1, 1), (365, 1000), (0.01, 1e-3)])
def test_prior_for_data_follows_the_units(per_time, per_animal):
    times = np.linspace(0, 20, 30)
    path = integrate.odeint(lambda y, t: equations.lotka_volterra(t, y, RATES), [600, 200], times)
    path[3, 0] = np.nan
    prior = dz.LotkaVolterra.for_data(times * per_time, path * per_animal).prior.given
    for name, units in zip(RATES, (1, per_animal) * 2):
        assert 0.3 < prior[name].cdf(RATES[name] / per_time / units) < 0.7


def test_prior_for_data_holds_the_rates_of_a_wide_lopsided_cycle():
    rates = {"birth": 2.0, "predation": 0.05, "death": 0.4, "conversion": 0.05}
    times = np.linspace(0, 40, 60)
    path = integrate.odeint(lambda y, t: equations.lotka_volterra(t, y, rates), [30, 2], times)
    prior = dz.LotkaVolterra.for_data(times, path).prior.given
    assert all(0.1 < prior[name].cdf(value) < 0.9 for name, value in rates.items())


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: decay_model(noise="sigma"), "'sigma'.*prior"),
        (lambda: decay_model(noise=[0.1, 0.2]), "one for each of 1"),
        (lambda: decay_model(initial=[tfd.Normal(0.0, 1.0)]), "put a distribution in `prior`"),
        (lambda: decay_model(vary="rat"), "'rate'"),
        (lambda: decay_model(observed="volume"), "'mass'"),
        (lambda: decay_model(times=[2, 1]), "increasing"),
        (lambda: decay_model().fit(np.ones((5, 7))), "at 4 times"),
        (lambda: decay_model().fit([[1, 1, 0, 1]]), r"positive.*\(0, 2\)"),
        (lambda: dz.SIR(tested=10).fit(np.full(10, 11)), "from 0 to 10"),
        (lambda: dz.SIR().fit(np.full(10, 0.25)), "whole numbers"),
        (lambda: dz.SIR(prior={"contacts": tfd.Normal(0.0, 1.0)}), "'contacts'"),
        (lambda: dz.LotkaVolterra(initial={"prey": 1}), "None"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize(
    ("drift", "message"),
    [
        (lambda t, state, params: [np.exp(state[0])], "in place of NumPy"),
        (lambda t, state, params: [params["speed"]], "KeyError: 'speed'"),
        (lambda t, state, params: [0, 0], "each of the 1 state"),
    ],
)
def test_a_broken_drift_is_explained(drift, message):
    with pytest.raises(RuntimeError, match=message):
        decay_model(drift).fit(np.ones((3, 4)))
