"""Checks that hold for every `Prior`."""

import json

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from dim_zoo.inference.tracing import traced
from dim_zoo.simulation.prior import Prior


def check_draws(prior):
    """The density of β is normalised and is that of the draws, which are returned."""
    rng = np.random.default_rng(0)
    beta = prior.sample(4000, rng)
    np.testing.assert_allclose(prior.to_beta(prior.to_params(beta)), beta, atol=1e-6)

    proposal = stats.multivariate_t(beta.mean(0), np.cov(beta.T), df=4, seed=rng)
    points = proposal.rvs(20_000).reshape(-1, prior.size)
    weights = np.exp(prior.at(points)[1] - proposal.logpdf(points))
    assert weights.mean() == pytest.approx(1, abs=0.04)
    offset = (np.average(points, 0, weights) - beta.mean(0)) / beta.std(0)
    assert np.abs(offset).max() < 0.08
    return beta


def slopes(function, beta):
    """Central differences, with β's axis last."""
    steps = 1e-6 * np.eye(beta.shape[1])
    return np.stack([(function(beta + h) - function(beta - h)) / 2e-6 for h in steps], -1)


def check_jacobian(prior, beta, free=slice(None)):
    """`free` picks the values that fix the others, as in a simplex."""
    volume = np.linalg.slogdet(slopes(lambda b: prior.at(b)[0][:, free], beta))[1]
    jacobian = prior.at(beta)[1] - prior.at(beta, jacobian=False)[1]
    np.testing.assert_allclose(jacobian, volume, atol=1e-4)


def check_gradient(prior, beta):
    """Taken inside a loop, as in the training of q."""

    def step(count, _):
        with tf.GradientTape() as tape:
            tape.watch(at := tf.constant(beta))
            values, density, jacobian = prior.evaluate(at)
            assert all(value.shape.is_fully_defined() for value in values)
            total = tf.add_n([tf.reduce_sum(term) for term in (*values, density, jacobian)])
        return count + 1, tape.gradient(total, at)

    gradient = traced(lambda: tf.while_loop(lambda count, _: count < 1, step, (0, beta)))()[1]
    expected = slopes(lambda b: prior.at(b)[0].sum(1) + prior.at(b)[1], beta)
    np.testing.assert_allclose(gradient, expected, rtol=1e-4, atol=1e-4)


def check_reloading(prior, beta):
    described = json.loads(json.dumps(prior.described()))
    loaded = Prior(Prior.from_description(described))
    assert loaded.described() == described
    np.testing.assert_equal(loaded.at(beta), prior.at(beta))
    np.testing.assert_equal(*(p.sample(8, np.random.default_rng(0)) for p in (loaded, prior)))
