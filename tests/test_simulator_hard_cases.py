"""Inputs on which a likelihood-free posterior is easily confident and wrong."""

import re
import tracemalloc

import numpy as np
import pytest
from scipy import stats
from tensorflow_probability import distributions as tfd

import dim_zoo as dz
from benchmarks import decisions
from benchmarks.problems import score
from tests.cases import assert_close, fit, normal, normal_model

DECISION_PRIOR = {"b": tfd.Uniform(decisions.LOW, decisions.HIGH)}
TRIALS = decisions.simulate(np.tile([1, 1.5, 0.5, 0.3], (400, 1)), np.random.default_rng(0))


def decide(params, rng):
    return decisions.simulate(params["b"], rng)


def decision_scores(model):
    exact = decisions.exact_posterior(TRIALS, np.random.default_rng(0))
    draws = model.sample_posterior(2000)["b"]
    return draws, exact, score(draws, exact)


@pytest.mark.scale
def test_fifty_parameters_have_their_conjugate_posterior():
    rng = np.random.default_rng(0)
    x = rng.standard_normal(50) + rng.standard_normal((1000, 50))
    model = fit(normal, {"mean": tfd.Normal(np.zeros(50), 1.0)}, x)
    white = (model.sample_posterior(4000)["mean"] - x.sum(0) / 1001) * 1001**0.5
    assert np.mean(white.mean(0) ** 2) ** 0.5 < 0.4 and not model.misfit.rejected
    assert white.std(0).min() > 0.9 and white.std(0).max() < 1.35


@pytest.mark.scale
def test_response_times_give_the_delay_one_mode():
    draws, exact, scores = decision_scores(fit(decide, DECISION_PRIOR, TRIALS))
    assert np.mean(np.abs(draws[:, 3] - exact[:, 3].mean()) > 4.5 * exact[:, 3].std()) < 0.01
    assert scores["offset"] < 0.5 and scores["narrowest"] > 0.75 and scores["widest"] < 1.35


def test_under_a_cap_the_report_matches_the_widths():
    model = fit(decide, DECISION_PRIOR, TRIALS, simulations=10_000)
    draws, exact, scores = decision_scores(model)
    reported = (400 / model.report.effective_observations) ** 0.5
    assert scores["widest"] < 2 and score(exact, draws)["offset"] < 1
    assert np.mean(draws.std(0) / exact.std(0)) == pytest.approx(reported, rel=0.3)


def test_a_moving_edge_has_its_exact_width():
    x = 2 * np.random.default_rng(0).random(1000)
    model = fit(lambda p, rng: rng.uniform(0, p["end"]), {"end": tfd.LogNormal(0.0, 1.0)}, x)
    exact = stats.pareto(1000, scale=x.max())
    assert_close(model.sample_posterior(4000)["end"], exact.mean(), exact.std(), 0.5, (0.75, 1.33))


@pytest.mark.scale
def test_a_cap_does_not_narrow_the_posterior_of_one_outbreak():
    def cases(log_rates):
        contact, onset, recovery = np.exp(log_rates.T)
        s, e, i, path = 1 + 0 * contact, 0.01, 0.01, []
        for _ in range(56):
            new, ill = 0.25 * contact * s * i, 0.25 * onset * e
            s, e, i = s * np.exp(-new / s), e + new - ill, i + ill - 0.25 * recovery * i
            path.append(763 * i)
        return np.nan_to_num(np.stack(path[3::4], 1)).clip(1e-3, 763)

    rng, centre = np.random.default_rng(0), np.log([1.5, 1.0, 0.4])
    x = rng.poisson(cases(centre[None] + 0.2))
    prior = {"log": tfd.Normal(centre, 0.4)}
    model = fit(lambda p, rng: rng.poisson(cases(p["log"])), prior, x, simulations=10_000)
    draws = model.sample_posterior(4000)["log"]
    wide = stats.multivariate_t(draws.mean(0), 3 * np.cov(draws.T), 5, seed=rng)
    tried = wide.rvs(60_000)
    weights = stats.poisson.logpmf(x, cases(tried)).sum(1) - wide.logpdf(tried)
    weights = np.exp(weights + stats.norm.logpdf(tried, centre, 0.4).sum(1))
    scores = score(draws, rng.choice(tried, 4000, p=weights / weights.sum()))
    assert scores["narrowest"] > 0.88 and scores["widest"] < 1.3 and scores["offset"] < 0.3


@pytest.mark.filterwarnings("ignore::dim_zoo.MisfitWarning")
def test_data_that_a_small_cap_cannot_check_are_not_passed():
    spikes = np.column_stack([np.repeat([0.6, 1.4], 200), TRIALS[:, 1]])
    misfit = fit(decide, DECISION_PRIOR, spikes, simulations=2000).misfit
    assert misfit.rejected or (not misfit.tested and "not tested" in misfit.message)


@pytest.mark.scale
def test_one_observation_of_thousands_of_numbers_in_bounded_memory():
    def simulator(params, rng):
        noise = rng.standard_normal((len(params["mean"]), 5000), np.float32)
        return params["mean"][:, None] + 5 * noise

    x, model = simulator({"mean": np.ones(1)}, np.random.default_rng(0)), normal_model()
    model.attach(simulator)
    tracemalloc.start()
    model.fit(x, steps_per_epoch=50, verbose=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**30 and model.report.simulations <= 50_000
    assert_close(model.sample_posterior(4000)["mean"], x.mean(), 5 / 5000**0.5)


def test_noise_that_the_batch_shares_is_refused_before_training():
    model = normal_model()
    model.attach(lambda params, rng: params["mean"] + rng.normal())
    with pytest.raises((RuntimeError, ValueError), match="each row"):
        model.fit(np.ones(100))
    assert model.step.numpy() == 0


@pytest.mark.scale
def test_freezing_q_does_harm():
    def simulator(params, rng):
        a = params["a"]
        return 2 * a + np.sin(4 * np.roll(a, 1, 1)) / 2 + 0.002 * rng.standard_normal(a.shape)

    def error(trainable):
        """In exact standard deviations, where exact draws have about √2."""
        truth, prior = np.full((1, 7), np.pi / 8), {"a": tfd.Normal(np.zeros(7), 1.0)}
        model = dz.SimulatorModel(simulator, prior, simulations=2000)
        model.q.trainable = trainable
        model.fit(simulator({"a": truth}, np.random.default_rng(0)), epochs=4, verbose=0)
        return np.mean((model.sample_posterior(2000)["a"] - truth) ** 2) ** 0.5 / 0.001

    assert error(True) < 2 and error(False) > 2.5


def test_progress_shows_simulations_time_left_and_estimates(capsys):
    model = normal_model(simulations=1000)
    model.fit([2.0], epochs=2, steps_per_epoch=50)
    first, *_, last = capsys.readouterr().out.splitlines()
    assert re.fullmatch(r"Round 1: \d+ simulations, about \d+ (s|min) left\. mean \S+ ± \S+", first)
    mean, spread = re.fullmatch(r"Check: 1,000 simulations\. mean (\S+) ± (\S+)", last).groups()
    assert float(mean) == pytest.approx(1.8, abs=0.25) and 0.8 < float(spread) < 1.1


@pytest.mark.scale
def test_discarded_failures_beside_the_data_leave_the_posterior():
    def simulator(params, rng):
        low, high = params["low"], params["high"]
        x = np.column_stack([low, high]) + rng.standard_normal((len(low), 2))
        return np.where((low < high)[:, None], x, np.nan)

    rng, prior = np.random.default_rng(0), {name: tfd.Normal(0.0, 1.0) for name in ("low", "high")}
    x = [0.3, 0.3] + rng.standard_normal((1000, 2))
    model = dz.SimulatorModel(simulator, prior, failures="discarded")
    model.fit(x, verbose=0)
    draws = np.column_stack(list(model.sample_posterior(4000).values()))
    exact = x.sum(0) / 1001 + rng.standard_normal((40_000, 2)) / 1001**0.5
    exact = exact[exact[:, 0] < exact[:, 1]]
    assert np.mean(draws[:, 0] >= draws[:, 1]) < 0.02
    np.testing.assert_allclose(draws.mean(0), exact.mean(0), atol=0.5 * exact.std(0).min())
    np.testing.assert_allclose(draws.std(0), exact.std(0), rtol=0.25)
