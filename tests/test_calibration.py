"""Each kind of calibration, given a head whose faults are known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from dim_zoo.simulation.budget import Budget
from dim_zoo.simulation.calibration.edges import find_edges
from dim_zoo.simulation.calibration.regression import Stage, calibrate
from dim_zoo.simulation.calibration.tilt import fit_tilt
from dim_zoo.simulation.mixture import fit_gaussian
from dim_zoo.simulation.polynomials import Points
from dim_zoo.simulation.posterior import head_error
from tests.cases import on_grid


def points(beta):
    return Points(*[np.reshape(beta, (len(beta), -1))] * 2)


def test_the_tilt_takes_away_a_bias_and_finds_the_temperature():
    def head(x, beta):
        return 1.25 * stats.norm.logpdf(x, beta) + 0.3 * beta - 0.2 * beta**2

    rng = np.random.default_rng(0)
    beta = 0.3 * rng.standard_normal((1500, 1, 24))
    pairs = head(beta.swapaxes(1, 2) + rng.standard_normal((1500, 24, 1)), beta)
    design = points(beta.ravel())
    tilt = fit_tilt(pairs, design, fit_gaussian(design.beta))
    assert tilt.temperature == pytest.approx(0.8, abs=0.04)

    x, grid = rng.standard_normal((100, 1)), np.linspace(-0.8, 0.8, 801)
    raw = head(x, grid).mean(0)
    assert abs(on_grid(grid, 100 * raw)[0] - x.mean()) > 0.15
    mean, sd = on_grid(grid, 100 * tilt(raw, points(grid)))
    assert mean == pytest.approx(x.mean(), abs=0.02) and sd == pytest.approx(0.1, rel=0.06)
    error = tilt.error(points(0.1 * rng.standard_normal(500)), 100)
    assert 0.5 < error * beta.size < 4  # a mean of M simulations is off by a variance of 1 / M
    assert np.abs(tilt(np.zeros(2), points(np.array([-30.0, 30.0])))).max() < 1e-3


@pytest.mark.parametrize(("repeats", "inflation"), [(100, 1.0), (5, 1.5)])
def test_the_regression_gives_a_normal_mean_and_counts_its_own_noise(repeats, inflation):
    rng, n = np.random.default_rng(0), 1000
    beta = 0.3 * rng.standard_normal(400)
    x = beta[:, None] + rng.standard_normal((400, repeats))
    features = np.stack([3 * x, rng.standard_normal(x.shape)], 2)  # the data's mean is 0
    pool = features.reshape(-1, 2)
    stage = Stage(
        10, points(beta), np.full(400, repeats), features.mean(1), np.diag([9.0, 1]), pool
    )
    calibration = calibrate([stage], fit_gaussian(stage.points.beta), n, rng)
    grid = np.linspace(-0.3, 0.3, 601)
    mean, sd = on_grid(grid, n * calibration(points(grid)))
    assert abs(mean) < 2.5 * x.size**-0.5
    assert inflation <= calibration.inflation < 1.8 * inflation
    assert sd == pytest.approx((calibration.inflation / n) ** 0.5, rel=0.25)


def test_an_edge_gives_the_law_of_the_greatest_observation():
    rng = np.random.default_rng(0)
    beta, observed = 2 + 0.02 * rng.standard_normal(30_000), 2 * rng.random((1000, 1))
    simulated = (beta * rng.random(30_000))[:, None]
    (edge,) = find_edges(simulated, points(beta), observed)  # and not the fixed one at 0
    grid = np.linspace(1.98, 2.03, 2001)
    mean, sd = on_grid(grid, stats.norm.logpdf(grid, 2, 0.02) + edge(points(grid)))
    assert mean - observed.max() == pytest.approx(0.002, rel=0.25)
    assert sd == pytest.approx(0.002, rel=0.25)


@given(
    st.integers(0, 2**31),
    st.sampled_from(
        [stats.norm(), stats.t(3), stats.lognorm(0.3), stats.gamma(4), stats.laplace()]
    ),
    st.integers(1, 8),
)
def test_a_tail_that_thins_out_is_no_edge(seed, law, size):
    rng = np.random.default_rng(seed)
    beta = 0.05 * rng.standard_normal((4096, size))
    simulated, observed = beta[:, :1] + law.rvs((4096, 1), rng), law.rvs((400, 1), rng)
    assert not find_edges(simulated, points(beta), observed)


def test_members_that_tilt_apart_give_the_error_of_their_slopes():
    rng, n = np.random.default_rng(0), 50
    beta, slopes = rng.standard_normal(4000) / n**0.5, np.array([-0.1, -0.1, 0, 0.1, 0.1])
    assert head_error(np.tile(-(beta**2) / 2, (5, 1)), n, 1) == pytest.approx(0)
    one, two = (head_error(k * np.outer(slopes, beta), n, 1) for k in (1, 2))
    assert two == pytest.approx(4 * one) and 0.2 < one / slopes.var(ddof=1) <= 1


@given(st.integers(1, 20_000), st.integers(1, 100), st.sampled_from([None, 2000, 20_000, 200_000]))
def test_calibration_takes_over_with_no_cliff(observations, size, cap):
    near, far = (Budget(n, size, 3, cap, False) for n in (observations, observations + 1))
    assert 0 <= far.calibrated - near.calibrated < 0.11
    assert 0 <= far.regression_share - near.regression_share < 0.11
