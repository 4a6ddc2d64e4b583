"""TARP puts an exact posterior on the diagonal, and a wrong one where theory says."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from dim_zoo import diagnostics

LEVELS = np.array([0.1, 0.3, 0.5, 0.7, 0.9])


def conjugate(width=1.0, shift=0.0, size=3, datasets=1000):
    """Draws, truths and posterior means for x ~ Normal(w, 1) under a standard Normal prior."""
    rng = np.random.default_rng(0)
    truths = rng.standard_normal((datasets, size))
    means = rng.normal(truths) / 2
    noise = rng.standard_normal((datasets, 300, size))
    return {"w": means[:, None] + 0.5**0.5 * (shift + width * noise)}, {"w": truths}, {"w": means}


def test_an_exact_posterior_is_on_the_diagonal():
    result = diagnostics.tarp_coverage(*conjugate()[:2])
    np.testing.assert_allclose(result.coverage(LEVELS), LEVELS, atol=0.04)
    assert result.p_value > 0.01


@pytest.mark.parametrize(("width", "shift", "side"), [(0.7, 0, -1), (1.5, 0, 1), (1, 0.8, -1)])
def test_a_wrong_posterior_leaves_it_on_the_side_that_the_plot_names(width, shift, side):
    result = diagnostics.tarp_coverage(*conjugate(width, shift)[:2])
    assert (side * (result.coverage(LEVELS) - LEVELS)[[0.5, 0.7]] > 0.1).all()
    assert result.p_value < 1e-6
    figure = diagnostics.plot_tarp(result)
    assert figure.axes[0].lines[0].get_ydata()[25] == result.coverage()[0.5]
    plt.close(figure)


@pytest.mark.parametrize("width", [0.6, 1.5])
def test_balls_around_the_mean_cover_as_the_chi_squared_law_says(width):
    exact = stats.chi2(3).cdf(width**2 * stats.chi2(3).ppf(LEVELS))
    result = diagnostics.tarp_coverage(*conjugate(width))
    np.testing.assert_allclose(result.coverage(LEVELS), exact, atol=0.04)


def test_it_sees_a_wrong_correlation_between_right_margins():
    rng = np.random.default_rng(0)
    truths = rng.multivariate_normal([0, 0], [[1, -0.95], [-0.95, 1]], 1000)
    draws = rng.multivariate_normal([0, 0], [[1, 0.95], [0.95, 1]], (1000, 200))
    assert diagnostics.tarp_coverage({"w": draws}, {"w": truths}).p_value < 1e-3


def test_references_from_the_data_expose_a_posterior_that_is_the_prior():
    _, truths, means = conjugate()
    prior = {"w": np.random.default_rng(1).standard_normal((1000, 200, 3))}
    assert diagnostics.tarp_coverage(prior, truths).p_value > 0.01
    assert diagnostics.tarp_coverage(prior, truths, means).p_value < 1e-6


def test_few_draws_ties_and_constants_leave_it_uniform():
    coins = np.random.default_rng(0).integers(2, size=(2000, 4))
    draws = {"coin": coins[:, 1:], "fixed": np.full((2000, 3), 0.1)}
    result = diagnostics.tarp_coverage(draws, {"fixed": np.full(2000, 0.1), "coin": coins[:, 0]})
    np.testing.assert_allclose(result.coverage(LEVELS), LEVELS, atol=0.03)


@given(powers=st.lists(st.integers(-6, 6), min_size=3, max_size=3), origin=st.integers(-99, 99))
def test_units_change_nothing(powers, origin):
    given = conjugate(datasets=10)[:2]
    scaled = [{"w": (part["w"] + origin) * 10.0 ** np.array(powers)} for part in given]
    first, second = (diagnostics.tarp_coverage(*parts).credibility for parts in (given, scaled))
    np.testing.assert_allclose(first, second)


@pytest.mark.parametrize(
    ("draws", "truths", "message"),
    [
        (np.ones((4, 9)), {"w": np.ones(4)}, "`draws` must be"),
        ({"w": np.ones(9)}, {"w": np.ones(1)}, "Stack the draws"),
        ({"w": np.ones((9, 4))}, {"w": np.ones(4)}, r"`truths`.*\(9,\).*\(4,\)"),
        ({"w": np.ones((4, 9))}, {"v": np.ones(4)}, "'w'.*'v'"),
        ({"w": np.ones((4, 9))}, {"w": np.full(4, np.nan)}, "must be finite"),
    ],
)
def test_bad_input_is_refused(draws, truths, message):
    with pytest.raises(ValueError, match=message):
        diagnostics.tarp_coverage(draws, truths)
