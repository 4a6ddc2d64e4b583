"""Posteriors of discrete parameters, against sums over their values."""

import numpy as np
import pytest
from scipy import special, stats
from tensorflow_probability import distributions as tfd

import dim_zoo as dz


@pytest.mark.scale
def test_a_binomials_size_has_no_mass_below_the_largest_count(tmp_path):
    x = np.random.default_rng(0).binomial(10, 0.6, 1000)
    prior = {"n": stats.randint(5, 21), "p": tfd.Uniform(0.0, 1.0)}
    model = dz.SimulatorModel(lambda params, rng: rng.binomial(params["n"], params["p"]), prior)
    model.fit(x, verbose=0)
    n = np.arange(5, 21)
    with np.errstate(divide="ignore"):
        evidence = np.log(special.comb(n[:, None], x)).sum(1)
    exact = special.softmax(evidence + special.betaln(x.sum() + 1, abs(1000 * n - x.sum()) + 1))
    model.save(tmp_path / "model.keras")
    draws = dz.load(tmp_path / "model.keras").sample_posterior(10_000, seed=0)["n"]
    np.testing.assert_array_equal(draws, model.sample_posterior(10_000, seed=0)["n"])
    assert draws.dtype == np.int64 and draws.min() == x.max() == 10
    assert np.abs(np.mean(draws[:, None] == n, 0) - exact).sum() / 2 < 0.05
    assert model.log_prob({"n": [10.5, 4], "p": 0.6}).tolist() == [-np.inf, -np.inf]


@pytest.mark.scale
def test_a_switch_between_two_noise_laws_gives_their_bayes_factor():
    def simulator(params, rng):
        size = len(params["mean"])
        noise = np.where(params["laplace"], rng.laplace(size=size), rng.standard_normal(size))
        return params["mean"] + params["spread"] * noise

    prior = {"mean": tfd.Normal(0.0, 3.0), "spread": tfd.LogNormal(0.0, 1.0)}
    model = dz.SimulatorModel(simulator, {"laplace": tfd.Bernoulli(probs=0.5), **prior})
    model.fit(np.random.default_rng(3).laplace(1, 1.4, 100), verbose=0)
    share = model.sample_posterior(40_000)["laplace"].mean()
    assert 500 / 3 < share / (1 - share) < 500 * 3


def test_a_category_from_a_stored_table_has_its_masses_in_draws_density_and_summary():
    means, chances, rng = (
        np.array([0.0, 2.0, -1.0, 0.7]),
        [0.1, 0.2, 0.3, 0.4],
        np.random.default_rng(0),
    )
    kinds = rng.integers(4, size=3000)  # not the prior
    model = dz.SimulatorModel(None, {"kind": tfd.Categorical(probs=chances)})
    model.fit([0.9], simulated=({"kind": kinds}, rng.normal(means[kinds])), verbose=0)
    exact = special.softmax(np.log(chances) + stats.norm.logpdf(0.9, means))
    np.testing.assert_allclose(np.exp(model.log_prob({"kind": range(4)})), exact, atol=0.03)
    shares = np.bincount(model.sample_posterior(10_000)["kind"]) / 10_000
    assert np.abs(shares - exact).sum() / 2 < 0.05

    table = dz.diagnostics.summary(model)
    assert table.loc["kind", "mode"] == 3 and "kind is 3 (0." in repr(table)
    bars = dz.diagnostics.plot_pairs(model).axes[0].patches
    assert sorted(bar.get_height() for bar in bars) == pytest.approx(sorted(exact), abs=0.04)


def test_a_family_of_q_is_refused_for_a_discrete_prior():
    with pytest.raises(ValueError, match="continuous parameters"):
        dz.SimulatorModel(None, {"k": tfd.Poisson(3.0)}, posterior="gaussian")
