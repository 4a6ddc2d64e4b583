"""Equations whose only noise is their measurement's, against conjugate answers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from tensorflow_probability import distributions as tfd

import dim_zoo as dz
from dim_zoo.data.observations import RowShapes
from dim_zoo.dynamics.measurement import Law
from dim_zoo.simulation.direct.known import Tally

TIMES, NOISE = np.arange(8.0), 0.7
DESIGN = np.stack([np.ones(8), TIMES], 1)


def slope(t, state, params):
    return params["slope"] * params.get("boost", 1.0)


def line(spread=1.0, **options):
    prior = {"start": tfd.Normal(0.0, spread), "slope": tfd.Normal(0.0, spread)}
    return dz.ODEModel(slope, prior, TIMES, {"z": "start"}, noise=NOISE, observed="z", **options)


def exact(design, x):
    covariance = np.linalg.inv(np.eye(2) + design.T @ design / NOISE**2)
    return stats.multivariate_normal(covariance @ design.T @ x / NOISE**2, covariance)


def assert_matches(model, posterior):
    draws = np.column_stack(list(model.sample_posterior(4000, seed=0).values()))
    white = np.linalg.solve(np.linalg.cholesky(posterior.cov), (draws - posterior.mean).T)
    np.testing.assert_allclose(white.mean(1), 0, atol=0.08)
    np.testing.assert_allclose(np.cov(white), np.eye(2), atol=0.12)


@pytest.fixture(scope="module")
def fitted():
    x = DESIGN @ [0.5, -0.3] + NOISE * np.random.default_rng(0).standard_normal(8)
    model = line()
    model.fit(x, verbose=0)
    return model, x


def test_the_posterior_its_density_and_its_ratio_are_exact(fitted):
    (model, x), params = fitted, {"start": np.array([0.4, 0.7]), "slope": np.array([-0.3, -0.4])}
    assert_matches(model, posterior := exact(DESIGN, x))
    points = np.column_stack(list(params.values()))
    np.testing.assert_allclose(model.log_prob(params), posterior.logpdf(points), atol=0.1)
    likelihoods = stats.norm.logpdf(x, points @ DESIGN.T, NOISE).sum(1)
    assert np.diff(model.log_ratio(x, params)[0]) == pytest.approx(np.diff(likelihoods), abs=1e-3)
    assert not model.misfit.rejected
    assert "known density" in repr(dz.diagnostics.summary(model))
    assert model.evaluate(x, verbose=0)[1] > model.evaluate(x + 1, verbose=0)[1]


def test_a_file_gives_the_same_draws_without_the_equations(fitted, tmp_path):
    fitted[0].save(tmp_path / "m.keras")
    draws = dz.load(tmp_path / "m.keras").sample_posterior(9000, seed=1)["slope"]
    np.testing.assert_array_equal(draws, fitted[0].sample_posterior(9000, seed=1)["slope"])
    assert len(np.unique(draws)) > 8900


def test_a_forecast_is_the_exact_predictive_law(fitted):
    (model, x), later = fitted, np.array([[1, 9], [1, 20]])
    paths, posterior = model.forecast(x, later[:, 1], 4000), exact(DESIGN, x)
    spread = np.sqrt(np.diag(later @ posterior.cov @ later.T) + NOISE**2)
    np.testing.assert_allclose((paths.mean(0) - later @ posterior.mean) / spread, 0, atol=0.08)
    np.testing.assert_allclose(paths.std(0), spread, rtol=0.06)
    np.testing.assert_array_equal(model.forecast_times(x, 3, mask=TIMES < 7), [7, 8, 9])
    for ahead in ([5, 9], [9, 8], 0):
        with pytest.raises(ValueError, match="`ahead` must"):
            model.forecast(x, ahead)


def test_bayes_factors_are_exact(fitted):
    (model, x), wide = fitted, line(5.0)
    wide.fit(x, verbose=0)
    first, second = (
        stats.multivariate_normal.logpdf(x, cov=s**2 * DESIGN @ DESIGN.T + NOISE**2 * np.eye(8))
        for s in (1, 5)
    )
    table = dz.compare({"narrow": model, "wide": wide}, x)
    assert table.log_bayes_factor["wide"] == pytest.approx(second - first, abs=0.05)


def test_many_series_with_their_own_covariates_and_gaps_and_then_a_misfit():
    rng, model = np.random.default_rng(1), line(covariates="boost")
    boost, seen = rng.uniform(0.5, 2, 300), rng.random((300, 8)) > 0.3
    design = np.stack([np.ones((300, 8)), boost[:, None] * TIMES], 2)
    x = design @ [0.5, -0.3] + NOISE * rng.standard_normal((300, 8))
    model.fit({"boost": boost}, x, mask=seen, verbose=0)
    assert_matches(model, exact(design[seen], x[seen]))
    assert not model.misfit.rejected
    with pytest.warns(dz.MisfitWarning):
        model.fit({"boost": boost}, x + 0.03 * TIMES**2, verbose=0)
    assert_matches(model, exact(design.reshape(-1, 2), (x + 0.03 * TIMES**2).ravel()))


@pytest.mark.parametrize(
    "options", [{"known_density": False}, {"simulations": 500}, {"vary": "slope"}, {"diffusion": 1}]
)
def test_other_models_learn_their_likelihood(options):
    model, shapes = line(**options), RowShapes((8,), None)
    model.fit_state.running = True
    assert "direct" not in model.choose_head(shapes, 1, np.zeros((23, 8)), False)[0]


@given(st.sampled_from(["normal", "lognormal", "poisson"]), st.integers(1, 30), st.integers(0, 99))
def test_a_tally_has_the_likelihood_of_all_the_measurements(name, count, seed):
    rng, law = np.random.default_rng(seed), Law(name)
    context, levels = rng.integers(2, size=(count, 1)), rng.uniform(1, 5, (2, 3))
    x = law.sample(levels[context[:, 0]], 0.5, rng)
    x[1:][rng.random((count - 1, 3)) < 0.3] = np.nan
    tally, other = Tally.of(x, context, law), 1.3 * levels
    found = law.log_density(tally.value, other[tally.designs[tally.design, 0], tally.place], 0.4)
    whole = np.nansum(law.log_density(x, other[context[:, 0]], 0.4))
    assert found @ tally.weight == pytest.approx(whole)
