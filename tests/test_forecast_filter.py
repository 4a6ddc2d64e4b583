"""Forecasts under process noise, against the Kalman filter."""

import numpy as np
import pytest
from tensorflow_probability import distributions as tfd

import dim_zoo as dz
from dim_zoo.dynamics.forecasts import Propagator

RATE, KEPT = 0.2, np.exp(-0.2)
STEP = (1 - KEPT**2) / (2 * RATE)


@pytest.mark.parametrize("noise", [0.8, None])
def test_a_forecast_is_conditional_on_the_series(noise):
    prior, rng = {"rate": tfd.LogNormal(0.0, 1.0)}, np.random.default_rng(0)
    model = dz.ODEModel(
        lambda t, z, p: -p["rate"] * z[0], prior, range(8), {"z": 0}, diffusion=1.0, noise=noise
    )
    x, error = np.array([0, 0.5, 1.4, np.nan, 2.5, 2.2, np.nan, 3.0]), (noise or 0) ** 2
    mean = variance = 0.0
    for value in x[1:]:
        mean, variance = KEPT * mean, KEPT**2 * variance + STEP
        if not np.isnan(value):
            gain = variance / (variance + error)
            mean, variance = mean + gain * (value - mean), variance * (1 - gain)
    paths = Propagator(model.system()).forecast(
        {"rate": np.full(8000, RATE)}, x[:, None], None, np.array([8.0, 12.0]), rng
    )[..., 0]
    kept = KEPT ** np.array([1, 5])
    np.testing.assert_allclose(paths.mean(0), kept * mean, atol=0.06)
    expected = kept**2 * variance + (1 - kept**2) / (2 * RATE) + error
    np.testing.assert_allclose(paths.var(0), expected, rtol=0.06)


def test_a_hidden_count_is_inferred_from_the_one_that_is_seen():
    """Of 20 that each leave at the rate 1, 4 have been seen to leave. So 16 are still to come."""
    model = dz.ReactionModel(
        {"here -> gone": "rate"},
        {"rate": tfd.LogNormal(0.0, 1.0)},
        [0.2, 0.4],
        {"here": 20, "gone": 0},
        observed="gone",
        incidence="gone",
    )
    paths = Propagator(model.system()).forecast(
        {"rate": np.ones(1000)},
        np.array([[3.0], [1.0]]),
        None,
        np.array([1.4, 30.0]),
        np.random.default_rng(0),
    )
    assert np.mean(paths.sum(1) == 16) > 0.9
    assert paths[:, 0].mean() == pytest.approx(16 * (1 - np.exp(-1)), abs=0.25)
