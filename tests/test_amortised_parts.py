"""The amortised density, its blocks, its sampler and its optimiser, with nothing trained."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from dim_zoo.inference.soap import Soap
from dim_zoo.simulation.amortised.blocks import Blocks
from dim_zoo.simulation.amortised.density import MixtureDensity
from dim_zoo.simulation.amortised.rows import RowFormat
from dim_zoo.simulation.amortised.sampling import Located
from dim_zoo.simulation.amortised.training import Schedule
from dim_zoo.simulation.mixture import Mixture, fit_gaussian


def random_law(size, channels=2, level_counts=()):
    """A density and its parameters at one β, from weights that are far from their start."""
    rng = np.random.default_rng(0)
    start = np.zeros((size, 2), "f"), np.ones(size, "f")
    density = MixtureDensity(1, channels, list(level_counts), *start)
    weights = density.initial_weights(rng)
    weights["last"] += rng.normal(0, 0.03, weights["last"].shape).astype("f")
    return density, density.laws(weights, tf.constant([[[1.0]], [[0.7]]]))


def as_rows(*features):
    return tf.constant(np.stack(np.broadcast_arrays(*features))[..., None, None], tf.float32)


def test_the_density_is_normalised_and_a_gap_is_integrated_out():
    density, laws = random_law(2, level_counts=[2])
    grid = np.sinh(np.linspace(-5, 5, 401))
    steps, (a, b) = np.gradient(grid), np.meshgrid(grid, grid, indexing="ij")
    joint = [
        np.exp(density.log_prob(laws, as_rows(a.ravel(), b.ravel(), 1, 1, k, 1 - k))).reshape(
            a.shape
        )
        for k in (0, 1)
    ]
    assert steps @ sum(joint) @ steps == pytest.approx(1, abs=0.005)
    alone = np.exp(density.log_prob(laws, as_rows(0, grid, 0, 1, 1, 0), gaps=True)).ravel()
    np.testing.assert_allclose(alone, steps @ joint[1], atol=0.01 * alone.max())
    below = density.cells(laws, as_rows(0, grid, 0, 1, 0, 0), True)[0, 1, :, 0, 0]
    masses = steps @ sum(joint) * steps
    np.testing.assert_allclose(below, masses.cumsum() - masses / 2, atol=0.005)


def test_the_cells_of_a_count_hold_all_the_mass():
    density, laws = random_law(1, channels=4)
    counts = np.arange(2000) / 4
    rows = as_rows(counts, 1, np.where(counts > 0, -1 / 8, -100), 1 / 8)
    assert np.exp(density.log_prob(laws, rows)).sum() == pytest.approx(1, abs=1e-3)


def test_columns_are_read_as_numbers_counts_or_categories():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=2000), rng.choice([-1, 5], 2000), rng.poisson(4, 2000)])
    rows = RowFormat.fit(x, np.ones((2000, 1)))
    assert (rows.numeric.tolist(), rows.level_counts, rows.channels) == ([0, 2], [2], 4)
    strange = np.array([[40, 5, 3], [0, 0, 3], [0, np.nan, -1]])
    assert np.argwhere(rows.impossible(strange)).tolist() == [[1, 1], [2, 2]]


def test_the_least_values_of_a_positive_column_are_not_piled_against_zero():
    rng = np.random.default_rng(0)
    x = rng.exponential(size=(4000, 1)) ** np.exp(rng.normal(0, 0.5, (4000, 1)))
    assert 0 < RowFormat.fit(x, np.ones((4000, 1))).columns.units.knee[0] < x.min()


@given(st.lists(st.integers(1, 300), min_size=1, max_size=6), st.integers(1, 400))
def test_blocks_hold_every_row_once_beside_its_own_covariates(sizes, conditions):
    group, rng = np.repeat(range(len(sizes)), sizes), np.random.default_rng(0)
    covariates, missing = (
        rng.integers(conditions, size=(len(group), 1)),
        rng.random((len(group), 2)) < 0.2,
    )
    blocks = Blocks.of(np.arange(len(group))[:, None], covariates, missing, group)
    block, place = np.nonzero(blocks.index >= 0)
    index = blocks.index[block, place]
    assert sorted(index) == list(range(len(group))) and blocks.rows[:, -1].sum() == len(group)
    assert (blocks.rows[block, 0, place] == index).all()
    assert (blocks.given[block] == covariates[index]).all()
    assert (blocks.group[block] == group[index]).all()
    assert (missing[blocks.index[block, 0]] == missing[index]).all()


@given(st.integers(1, 100_000), st.integers(1, 128), st.integers(49_900, 10**8))
def test_pretraining_keeps_to_a_cap(steps, columns, cap):
    schedule = Schedule.plan(steps, columns, cap)
    assert schedule.rows <= cap and 1 <= schedule.fresh <= schedule.calls
    assert schedule.test_rows >= 4000


def sampled(log_likelihood, size):
    def factors(beta):
        return log_likelihood(beta), -np.sum(beta**2, 1) / 2

    rng, start = (
        np.random.default_rng(0),
        Mixture(np.ones(1), np.zeros((1, size)), np.eye(size)[None]),
    )
    return Located.find(factors, 1.0, start, rng).draws(4000, start, rng)


def test_the_sampler_finds_a_narrow_posterior():
    draws = sampled(lambda beta: stats.norm.logpdf(beta, [2, -1, 0], [1e-4, 0.01, 1]).sum(1), 3)
    white = (draws - [2, -1, 0]) / [1e-4, 0.01, 0.5**0.5]
    assert np.abs(white.mean(0)).max() < 0.08 and np.abs(white.std(0) - 1).max() < 0.05


def test_the_sampler_keeps_two_modes_at_their_weights():
    draws = sampled(
        lambda b: stats.norm.logpdf(np.abs(b[:, 0] - 0.3), 1, 0.01) - 5e3 * b[:, 1] ** 2, 2
    )
    assert np.mean(draws[:, 0] > 0.3) == pytest.approx(1 / (1 + np.exp(0.6)), abs=0.06)


def test_soap_solves_a_problem_that_is_too_ill_conditioned_for_adam():
    rng = np.random.default_rng(0)
    x = (
        np.linalg.qr(rng.normal(size=(8, 8)))[0]
        * np.geomspace(1, 0.02, 8)
        @ rng.normal(size=(8, 64))
    )
    x, truth = x.astype("f"), rng.normal(size=(2, 8)).astype("f")

    def error(optimizer):
        w = keras.Variable(np.zeros_like(truth))
        optimizer.build([w])
        step = tf.function(lambda: optimizer.apply([(w - truth) @ (x @ x.T)], [w]), autograph=False)
        for i in range(1500):
            optimizer.learning_rate = 0.1 * (1 - i / 1500)
            step()
            if i % 20 == 0 and isinstance(optimizer, Soap):
                optimizer.refresh()
        return np.abs(w.numpy() - truth).max()

    assert error(Soap()) < 0.01 < 0.1 < error(keras.optimizers.Adam())


def test_a_curved_posterior_is_drawn_without_annealing():
    def factors(beta):
        return -((beta[:, 1] - beta[:, 0] ** 2) ** 2) / (2 * 0.15**2), -(beta[:, 0] ** 2) / 2

    rng = np.random.default_rng(0)
    start = fit_gaussian(rng.normal(0, [1.5, 3], (1000, 2)))
    found = Located.find(factors, 1.0, start, rng)
    beta = found.draws(4000, start, rng)
    assert found.by_importance
    assert beta[:, 0].std() == pytest.approx(1, abs=0.1)
    assert np.std(beta[:, 1] - beta[:, 0] ** 2) == pytest.approx(0.15, rel=0.1)
