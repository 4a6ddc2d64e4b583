import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from dim_zoo.layers.deep_prior import DeepImplicitPrior


def scrambled(layer, scale=0.3):
    rng = np.random.default_rng(0)
    for weight in layer.trainable_variables:
        if weight.name != "log_scale":
            weight.assign(scale * rng.standard_normal(weight.shape))
    return layer


def test_depth_one_is_a_standard_normal():
    prior = DeepImplicitPrior(3, depth=1)
    z = prior.sample(2000, (0, 1))
    assert stats.kstest(np.ravel(z), "norm").pvalue > 0.01
    np.testing.assert_allclose(prior.log_prob([z]), stats.norm.logpdf(z).sum(1), rtol=1e-5)


def test_samples_follow_the_joint_density():
    prior, grid = scrambled(DeepImplicitPrior(1, depth=2, width=8), 0.4), np.linspace(-9, 9, 400)
    layers = [tf.constant(z.reshape(-1, 1), tf.float32) for z in np.meshgrid(grid, grid)]
    mass = np.exp(prior.log_prob(layers)).reshape(400, 400).sum(0) * (grid[1] - grid[0]) ** 2
    assert mass.sum() == pytest.approx(1, abs=0.01)
    z = np.ravel(prior.sample(5000, (0, 1)))
    assert stats.kstest(z, lambda at: np.interp(at, grid, mass.cumsum() - mass / 2)).pvalue > 0.01
    assert stats.kstest(z, "norm").pvalue < 1e-6


@settings(max_examples=6)
@given(st.integers(1, 4), st.integers(2, 5), st.sampled_from(["point", "mean_field"]))
def test_every_layers_noise_and_weights_reach_the_sample(latent_dim, depth, posterior):
    prior = scrambled(DeepImplicitPrior(latent_dim, depth, 4, posterior))
    noise = tf.random.stateless_normal((6, depth, latent_dim), (0, 0))
    with tf.GradientTape() as tape:
        tape.watch(noise)
        z = prior(noise, seed=tf.constant([1, 2]))
    by_noise, *by_weight = tape.gradient(z, [noise, *prior.trainable_variables])
    assert np.abs(by_noise).sum((0, 2)).all() and all(np.any(part) for part in by_weight)
    assert (float(prior.kl()) > 0) == (posterior == "mean_field")
