"""Discrete priors: each value owns a cell of β with its own mass."""

import json

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from tensorflow_probability import bijectors as tfb
from tensorflow_probability import distributions as tfd

from dim_zoo.simulation.prior import Prior

LISTED = stats.rv_discrete(values=([-1.5, 0.25, 7], [0.2, 0.3, 0.5]))
GAPPED = stats.rv_discrete(values=([0, 2, 3], [0.5, 0.1, 0.4]))
LAWS = {
    "poisson": (tfd.Poisson(3.0), stats.poisson(3)),
    "large": (stats.poisson(1e6), stats.poisson(1e6)),
    "shifted": (tfb.Shift(1.0)(tfd.Binomial(8.0, probs=0.25)), stats.binom(8, 0.25, loc=1)),
    "geometric": (tfd.Geometric(probs=0.25), stats.geom(0.25, loc=-1)),
    "negative binomial": (tfd.NegativeBinomial(3.0, probs=0.25), stats.nbinom(3, 0.75)),
    "beta binomial": (tfd.BetaBinomial(9.0, 2.0, 1.0), stats.betabinom(9, 2, 1)),
    "two-sided": (tfd.Skellam(2.0, 4.0), stats.skellam(2, 4)),
    "gapped": (tfd.Categorical(probs=[0.5, 0.0, 0.1, 0.4]), GAPPED),
    "listed": (tfd.FiniteDiscrete([-1.5, 0.25, 7], probs=[0.2, 0.3, 0.5]), LISTED),
    "listed by SciPy": (LISTED, LISTED),
    "range": (stats.randint(-2, 30), stats.randint(-2, 30)),
    "switches": (tfd.Sample(tfd.Bernoulli(probs=0.25), 3), stats.bernoulli(0.25)),
    "two rates": (stats.poisson([2, 40]), stats.poisson([2, 40])),
}


def reloaded(prior):
    return Prior(Prior.from_description(json.loads(json.dumps(prior.described()))))


@pytest.mark.parametrize("name", LAWS)
def test_draws_and_masses_are_the_laws_own_also_after_reloading(name):
    law, exact = LAWS[name]
    prior = reloaded(Prior({"k": law}))
    beta = prior.sample(20_000, np.random.default_rng(0))
    k = prior.to_params(beta)["k"]
    assert k.dtype == (np.float64 if "listed" in name else np.int64)
    assert stats.kstest(beta[:, -1], "norm").pvalue > 1e-3
    assert np.all(np.abs(k.mean(0) - exact.mean()) < 0.03 * exact.std())
    masses = exact.logpmf(k).reshape(len(k), -1).sum(1)
    np.testing.assert_allclose(prior.at(beta, jacobian=False)[1], masses, atol=1e-5)
    np.testing.assert_allclose(prior.at(beta)[1], stats.norm.logpdf(beta).sum(1), atol=1e-9)
    np.testing.assert_allclose(prior.to_beta({"k": k}), prior.centres(beta))


MIXED = Prior(
    {
        "hits": lambda n, p: tfd.Binomial(n, probs=p),
        "n": stats.randint(1, 12),
        "p": tfd.Beta(2.0, 2.0),
        "place": lambda n: stats.randint(0, n + 1),
        "kind": lambda p: tfd.Categorical(probs=tf.stack([p / 2, p / 2, 1 - p])),
        "level": lambda hits: tfd.Normal(hits, 0.1),
        "free": tfd.Normal(0.0, 1.0),
    }
)


@given(st.lists(st.floats(-12, 12), min_size=7, max_size=7))
def test_any_beta_gives_allowed_values_which_its_centre_gives_too(numbers):
    beta = np.array([numbers])
    values = MIXED.to_params(beta)
    assert 0 <= values["hits"] <= values["n"] < 12 and 0 <= values["place"] <= values["n"]
    if np.abs(beta).max() < 5:
        np.testing.assert_allclose(MIXED.at(MIXED.centres(beta))[0], MIXED.at(beta)[0])


def test_dependent_laws_have_their_joint_mass_after_reloading():
    prior = reloaded(MIXED)
    beta = prior.sample(2000, np.random.default_rng(1))
    v = prior.to_params(beta)
    exact = stats.binom.logpmf(v["hits"], v["n"], v["p"]) - np.log(11 * (v["n"] + 1))
    exact += stats.beta.logpdf(v["p"], 2, 2) + stats.norm.logpdf(v["level"], v["hits"], 0.1)
    exact += np.log(np.where(v["kind"] == 2, 1 - v["p"], v["p"] / 2)) + stats.norm.logpdf(v["free"])
    np.testing.assert_allclose(prior.at(beta, jacobian=False)[1], exact, atol=1e-5)
    assert v["hits"].mean() == pytest.approx(3, abs=0.15)
    assert prior.discrete.tolist() == [True, True, False, True, True, False, False]
    assert prior.stepped.tolist() == [True] * 5 + [False] * 2


def test_a_value_outside_the_support_has_no_beta():
    beta = Prior({"k": LAWS["gapped"][0]}).to_beta({"k": [0, 1, 2, 2.5, 4, -1]})
    assert np.isfinite(beta[:, 0]).tolist() == [True, False, True, False, False, False]


@pytest.mark.parametrize(
    ("law", "message"),
    [
        (stats.randint(3, 4), "more than one value"),
        (stats.poisson(-1), "valid law"),
        (stats.randint(0, 10**9), "continuous law"),
        (tfd.OneHotCategorical(probs=[0.5, 0.5]), "independent numbers"),
        (lambda a: tfd.FiniteDiscrete(tf.stack([a, a + 1]), [0.0, 0.0]), "must not depend"),
    ],
)
def test_a_discrete_law_that_cannot_serve_is_refused(law, message):
    with pytest.raises(ValueError, match=message):
        Prior({"a": tfd.Normal(0.0, 1.0), "k": law})
