"""Every kind of prior maps to the real line with the right density, and survives saving."""

import json

import numpy as np
import pytest
import tensorflow_probability as tfp

from dim_zoo.simulation.prior import Prior
from dim_zoo.simulation.prior.tfp_config import describe, rebuild
from tests.prior_checks import check_draws, check_jacobian

tfd, tfb = tfp.distributions, tfp.bijectors

SHARES, CHOICE = tfd.Dirichlet([2.0, 3.0, 4.0]), tfd.Categorical(probs=[0.3, 0.7])
HALF_LINES = tfd.Mixture(CHOICE, [tfd.Exponential(1.0), tfd.Uniform(-2.0, 1.0)])
PRIORS = {
    "sample of simplexes": tfd.Sample(SHARES, 2),
    "independent simplexes": tfd.Independent(tfd.Dirichlet(np.full((2, 2), 3.0)), 1),
    "mixture of simplexes": tfd.Mixture(CHOICE, [SHARES, tfd.Dirichlet([5.0, 2.0, 2.0])]),
    "wishart": tfd.WishartTriL(5.0, [[1.0, 0.0], [0.5, 2.0]]),
    "correlations": tfd.LKJ(3, 2.0),
    "factor of correlations": tfd.LKJ(3, 2.0, input_output_cholesky=True),
    "mixture": tfd.Mixture(CHOICE, [tfd.Normal(-2.0, 1.0), tfd.LogNormal(0.0, 0.5)]),
    "mixture of other supports": HALF_LINES,
    "sample of mixtures": tfd.Sample(HALF_LINES, 2),
    "mixture of intervals": tfd.MixtureSameFamily(CHOICE, tfd.Uniform([0.0, 1.0], [2.0, 4.0])),
}


@pytest.mark.parametrize("name", PRIORS)
def test_the_density_of_beta_is_normalised_and_matches_the_draws(name):
    prior = Prior({"a": rebuild(json.loads(json.dumps(describe(PRIORS[name]))))})
    check_draws(prior)


def test_the_jacobian_of_a_folded_tail_has_its_constant():
    prior = Prior({"a": tfd.Cauchy(0.0, [1.0, 50.0]), "b": tfd.Normal(0.0, 3.0)})
    check_jacobian(prior, check_draws(prior)[:5])


@pytest.mark.parametrize(
    ("distribution", "value", "beta"),
    [
        (tfd.Normal(1.0, 2.0), 3.0, [3.0]),
        (tfd.Gamma(2.0, 1.0), 3.0, [np.log(3)]),
        (tfd.Uniform(0.0, 4.0), 3.0, [np.log(3)]),
        (tfd.MixtureSameFamily(CHOICE, tfd.Gamma([2.0, 5.0], 1.0)), 3.0, [np.log(3)]),
        (SHARES, [0.5, 0.25, 0.25], [np.log(2), 0]),
        (tfd.Sample(SHARES, 1), [[0.25, 0.5, 0.25]], [0, np.log(2)]),
    ],
)
def test_the_map_that_saved_models_rely_on_is_fixed(distribution, value, beta):
    np.testing.assert_allclose(Prior({"a": distribution}).to_beta({"a": value}), [beta], atol=1e-9)


@pytest.mark.parametrize(
    ("distribution", "message"),
    [
        (tfd.Mixture(CHOICE, [tfd.Deterministic(0.0), tfd.Normal(0.0, 1.0)]), "continuous"),
        (tfd.Mixture(CHOICE, [tfd.Poisson(1.0), tfd.Normal(0.0, 1.0)]), "continuous"),
        (tfd.TransformedDistribution(SHARES, tfb.Scale(2.0)), "inside the simulator"),
    ],
)
def test_a_prior_without_a_usable_density_is_refused(distribution, message):
    with pytest.raises(ValueError, match=message):
        Prior({"a": distribution})
