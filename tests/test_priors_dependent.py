"""Priors that are functions of other parameters, against joint densities written out by hand."""

import math
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from scipy import special, stats

import dim_zoo as dz
from dim_zoo.simulation.prior import Prior
from tests.prior_checks import check_draws, check_gradient, check_jacobian, check_reloading

tfd, tfb = tfp.distributions, tfp.bijectors

UNIT, NORMAL, POSITIVE = tfd.Uniform(0.0, 1.0), tfd.Normal(0.0, 1.0), tfd.LogNormal(0.0, 0.5)
ORDERED = {"high": lambda low: tfd.Uniform(low, 1.0), "low": UNIT}
SCHOOLS = {
    "mu": NORMAL,
    "tau": tfd.HalfCauchy(0.0, 1.0),
    "effects": lambda tau, mu: tfd.Sample(tfd.Normal(mu, tau), 2),
}
WEIGHTS = tf.constant([1.0, 2.0])
normal, positive = stats.norm.logpdf, stats.lognorm(0.5).logpdf

# Each prior has beside it the log density of one set of values.
CASES = {
    "ordered": (ORDERED, lambda low, high: -np.log1p(-low)),
    "hierarchy": (
        tfd.JointDistributionNamed(SCHOOLS),
        lambda mu, tau, effects: (
            normal(mu) + stats.halfcauchy.logpdf(tau) + normal(effects, mu, tau).sum()
        ),
    ),
    "chain": (
        {
            "c": lambda b: tfd.Beta(b + 1, 2),
            "a": POSITIVE,
            "b": lambda a, k=2: tfd.Gamma(k + a, tf.exp(a / 4)),
        },
        lambda a, b, c: (
            positive(a)
            + stats.gamma.logpdf(b, 2 + a, scale=np.exp(-a / 4))
            + stats.beta.logpdf(c, b + 1, 2)
        ),
    ),
    "numpy on a vector": (
        {
            "a": tfd.Normal([0.0, 0.0], 1.0),
            "b": lambda a: tfd.LogNormal(
                0.1 * a.sum() + np.where(a[0] > 0, a[1], 0.3), special.expit(a) + np.exp(a[1] / 9)
            ),
        },
        lambda a, b: (
            normal(a).sum()
            + stats.lognorm.logpdf(
                b,
                special.expit(a) + np.exp(a[1] / 9),
                scale=np.exp(0.1 * a.sum() + (a[1] if a[0] > 0 else 0.3)),
            ).sum()
        ),
    ),
    "float32 tensors": (
        {"a": NORMAL, "b": lambda a: tfb.Shift(tf.reduce_sum(a * WEIGHTS))(tfd.Exponential(2.0))},
        lambda a, b: normal(a) + stats.expon.logpdf(b, 3 * a, 0.5),
    ),
    "covariance": (
        {"a": POSITIVE, "b": lambda a: tfd.MultivariateNormalTriL([a, -a], a * np.tri(2))},
        lambda a, b: (
            positive(a)
            + stats.multivariate_normal.logpdf(b, [a, -a], a**2 * np.array([[1, 1], [1, 2]]))
        ),
    ),
    "open truncation": (
        {"a": NORMAL, "b": lambda a: tfd.TruncatedNormal(0.0, 1.0, a, np.inf)},
        lambda a, b: normal(a) + stats.truncnorm.logpdf(b, a, np.inf),
    ),
    "scipy": (
        {
            "a": stats.lognorm(0.5),
            "b": lambda a: stats.truncnorm(-a, [1, 2], loc=a, scale=np.sqrt(a)),
        },
        lambda a, b: positive(a) + stats.truncnorm.logpdf(b, -a, [1, 2], a, np.sqrt(a)).sum(),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_joint_density_is_exact(name):
    priors, log_density = CASES[name]
    prior = Prior(priors)
    beta = check_draws(prior)[:5]
    params = prior.to_params(beta)
    expected = [log_density(**dict(zip(params, row))) for row in zip(*params.values())]
    np.testing.assert_allclose(prior.at(beta, jacobian=False)[1], expected, atol=1e-10)
    check_jacobian(prior, beta)
    check_gradient(prior, beta)
    check_reloading(prior, beta)


def test_any_beta_keeps_the_order_and_no_other_values_have_one():
    prior = Prior(ORDERED)
    params = prior.to_params(np.random.default_rng(0).uniform(-15, 15, (1000, 2)))
    assert list(params) == ["high", "low"]
    assert ((params["low"] < params["high"]) & (params["high"] < 1)).all()
    assert not np.isfinite(prior.to_beta({"low": 0.6, "high": 0.4})).all()


def test_a_location_scale_child_is_not_centred():
    prior = Prior(tfd.JointDistributionNamedAutoBatched(SCHOOLS))
    beta = prior.to_beta({"mu": 1.0, "tau": 0.01, "effects": [1.02, 0.99]})
    np.testing.assert_allclose(beta[0, 2:], [2, -1])


def test_a_rare_invalid_argument_has_no_density():
    prior = Prior({"a": tfd.Normal(10.0, 1.0), "b": lambda a: tfd.Gamma(a, 1.0)})
    assert prior.at(np.array([[-0.5, 0.0]]))[1] == -np.inf


@pytest.mark.parametrize(
    ("child", "message"),
    [
        (lambda b: tfd.Normal(b, 1.0), "'b' depends on itself"),
        (lambda c: tfd.Normal(c, 1.0), r"takes \['c'\], but the parameters are \['a', 'b'\]"),
        (lambda a=0.0: tfd.Normal(a, 1.0), "has a default for 'a'"),
        (lambda a: 2 * a, "must return a distribution"),
        (lambda: None, "functions that return one"),
        (lambda a: tfd.Multinomial(3.0, [a, 0.0]), "independent numbers"),
        (lambda a: stats.poisson(a), "valid law"),
        (lambda a: tfd.Normal(0.0, a), r"valid law for all values of \['a'\]"),
        (lambda a: tfd.Uniform(a, 1.0), "valid law"),
        (lambda a: stats.gamma(a), "valid law"),
        (lambda a: tfd.Normal(math.exp(a), 1.0), "could not be traced"),
        (lambda a: tfd.Normal(max(a, 0.0), 1.0), "could not be traced"),
        (lambda a: stats.multivariate_normal([a, a]), "could not be traced"),
        (lambda a: tfd.Normal(a + tf.random.normal(()), 1.0), "not plain arithmetic"),
        (lambda a: tfd.Normal(a + np.random.default_rng().normal(), 1.0), "two calls differed"),
    ],
)
def test_a_bad_function_is_refused(child, message):
    with pytest.raises(ValueError, match=message):
        Prior({"a": NORMAL, "b": child})


def test_a_cycle_is_refused():
    with pytest.raises(ValueError, match="cycle, a → b → a"):
        Prior({"a": lambda b: tfd.Normal(b, 1.0), "b": lambda a: tfd.Normal(a, 1.0)})


@pytest.mark.parametrize("operation", ["ReadFile", "WriteFile", "EagerPyFunc", "PartitionedCall"])
def test_a_file_can_name_only_arithmetic(operation):
    described = Prior(ORDERED).described()
    described[0][1]["steps"] = [{"operation": operation, "inputs": {}, "options": {}}]
    with pytest.raises(ValueError, match="not plain arithmetic"):
        Prior(Prior.from_description(described))


def test_a_model_of_equations_takes_such_priors_and_is_cloned():
    prior = {
        "recovery": stats.uniform(0.2, 0.3),
        "contact": lambda recovery: tfd.Uniform(recovery, 4 * recovery),
    }
    draws = dz.SIR(prior=prior).clone().sample_prior(500)
    ratios = draws["contact"] / draws["recovery"]
    assert stats.kstest(ratios, stats.uniform(1, 3).cdf).pvalue > 0.01


@pytest.mark.scale
def test_a_fit_gives_the_exact_posterior_and_a_new_process_its_draws(tmp_path):
    def simulator(params, rng):
        ends = np.stack([params["low"], params["high"]], 1)
        return ends + 0.2 * rng.standard_normal(ends.shape)

    prior = ORDERED | {"low": stats.beta(2, 2)}
    x = np.array([[0.5, 0.4]])
    model = dz.SimulatorModel(simulator, prior, seed=0, simulations=2000)
    model.fit(x, verbose=0)
    draws = model.sample_posterior(4000, seed=1)

    rng = np.random.default_rng(0)
    low = rng.beta(2, 2, 200_000)
    exact = {"low": low, "high": rng.uniform(low, 1)}
    weights = stats.norm.pdf(x, np.stack([*exact.values()], 1), 0.2).prod(1)
    assert (draws["low"] < draws["high"]).all()
    for name, values in exact.items():
        spread = np.sqrt(np.cov(values, aweights=weights))
        assert abs(draws[name].mean() - np.average(values, weights=weights)) < 0.25 * spread
        assert draws[name].std() == pytest.approx(spread, rel=0.2)

    model.save(path := tmp_path / "model.keras")
    code = (
        "import sys, dim_zoo as dz; m = dz.load(sys.argv[1]);"
        "print(m.sample_posterior(4000, seed=1)['high'][0], m.sample_prior(1, seed=1)['high'][0])"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, path], text=True)
    expected = [draws["high"][0], model.sample_prior(1, seed=1)["high"][0]]
    assert list(map(float, printed.split())) == pytest.approx(expected)
