import dataclasses
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from tensorflow_probability import distributions as tfd

import dim_zoo as dz
from dim_zoo import diagnostics


@dataclasses.dataclass
class Conjugate:
    """x ~ Normal(mean, 1) under a standard Normal prior: exact, or wrong by a stated amount."""

    seed: int = 0
    width: float = 1.0
    bias: float = 0.0
    failures: str = "observed"
    fails_above: float = np.inf
    misfit = SimpleNamespace(rejected=False)

    def clone(self, **changes):
        return dataclasses.replace(self, **changes)

    def sample_prior(self, n, seed):
        return {"mean": np.random.default_rng(seed).standard_normal(n)}

    def run_simulator(self, params, context, seed):
        x = np.random.default_rng(seed).normal(params["mean"])
        return np.where(x > self.fails_above, np.nan, x)

    def fit(self, x, verbose):
        self.mean, self.sd = x.sum() / (len(x) + 1), (len(x) + 1) ** -0.5

    def sample_posterior(self, n):
        noise = self.width * np.random.default_rng(self.seed).standard_normal(n)
        return {"mean": self.mean + self.sd * (noise + self.bias)}


def calibrate(model, observations=5, datasets=300):
    return diagnostics.simulation_based_calibration(model, observations, datasets, verbose=0)


@pytest.mark.parametrize("model", [Conjugate(), Conjugate(fails_above=1.0)])
def test_calibration_passes_an_exact_posterior(model):
    result = calibrate(model)
    row = result.table.loc["mean"]
    assert row["p_value"] > 0.01 and result.tarp.p_value > 0.01 and "TARP" in repr(result)
    assert row["90% coverage"] == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize(("width", "bias"), [(0.6, 0), (1.6, 0), (1, 0.5)])
def test_calibration_catches_a_wrong_one_and_measures_its_coverage(width, bias):
    result = calibrate(Conjugate(width=width, bias=bias))
    row = result.table.loc["mean"]
    assert row["p_value"] < 1e-3 and (bias or result.tarp.p_value < 1e-3)
    exact = np.diff(stats.norm.cdf(bias + width * stats.norm.ppf([0.05, 0.95])))[0]
    assert row["90% coverage"] == pytest.approx(exact, abs=0.07)


def test_calibration_catches_a_model_that_ignores_discarded_trials():
    model = Conjugate(fails_above=0.5, failures="discarded")
    assert calibrate(model, 20, 60).ranks["mean"].mean() > 0.75


def test_calibration_gives_up_on_a_simulator_that_always_fails():
    with pytest.raises(RuntimeError, match="failed trial"):
        calibrate(Conjugate(fails_above=-np.inf))


@pytest.mark.parametrize("shift", [0, 1])
def test_c2st_reaches_the_best_possible_accuracy(shift):
    a, b, c, d = np.random.default_rng(0).standard_normal((4, 1000))
    accuracy = diagnostics.c2st({"u": a, "v": 100 + b}, {"v": 100 + d, "u": c + shift})
    assert accuracy == pytest.approx(stats.norm.cdf(shift / 2), abs=0.04)


@given(shape=st.lists(st.integers(1, 3), max_size=3))
def test_every_number_of_a_parameter_gets_its_own_column(shape):
    values = np.arange(2.0 * np.prod(shape)).reshape(2, *shape)
    table = diagnostics.draws_table({"w": values})
    np.testing.assert_array_equal(table, values.reshape(2, -1))
    assert table.columns[-1] == "w" + (
        str([n - 1 for n in shape]).replace(" ", "") if shape else ""
    )


NAME = "$1 and $^"  # not valid as Matplotlib's mathematics


@pytest.fixture(scope="module")
def fitted():
    """A wrong model: the data's noise has scale 2, and the simulator's has scale 1."""
    x = np.random.default_rng(0).normal(1, 2, (300, 3))
    model = dz.SimulatorModel(
        lambda params, rng: params[NAME][:, None] + rng.standard_normal((len(params[NAME]), 3)),
        {NAME: tfd.Normal(0.0, 3.0)},
    )
    with pytest.warns(dz.MisfitWarning):
        model.fit(x, verbose=0)
    return model, x


def test_summary_describes_the_draws_and_shows_the_misfit(fitted):
    model, _ = fitted
    draws = model.sample_posterior(10_000, seed=0)[NAME]
    summary = diagnostics.summary(model, truth={NAME: 1.0}, level=0.8)
    row = summary.loc[NAME]
    assert row["mean"] == pytest.approx(draws.mean())
    assert row["10%"] == pytest.approx(np.quantile(draws, 0.1))
    assert row["z"] == pytest.approx((draws.mean() - 1) / draws.std(ddof=1), abs=0.01)
    prior_length = 2 * stats.norm(0, 3).ppf(0.9)
    assert row["vs_prior"] == pytest.approx((row["90%"] - row["10%"]) / prior_length, rel=0.1)
    assert "does not fit" in str(summary) and "N = 300" in summary._repr_html_()
    with pytest.raises(ValueError, match="typo"):
        diagnostics.summary(model, truth={"typo": 1})


def test_predictive_check_flags_the_wrong_noise_alone(fitted):
    model, x = fitted
    table = diagnostics.predictive_check(model, x).table
    assert table.loc["sd[0]", "50%"] == pytest.approx(1, abs=0.02)
    assert table.loc["sd[0]", "p_value"] < 0.01
    own = model.run_simulator(
        {NAME: np.full(300, model.sample_posterior(99, 0)[NAME].mean())}, seed=1
    )
    mask = np.arange(900).reshape(300, 3) % 7 > 0
    statistics = {"sd": np.nanstd, "seen": lambda data: np.isfinite(data).sum()}
    check = diagnostics.predictive_check(model, np.where(mask, own, 99), statistics, mask=mask)
    assert (check.table["p_value"] > 0.02).all()
    assert (check.replicated["seen"] == mask.sum()).all()


def test_export_to_arviz(fitted):
    model, x = fitted
    data = diagnostics.to_arviz(model, x, n=50, replicates=50)
    np.testing.assert_array_equal(data.posterior[NAME][0], model.sample_posterior(50, 0)[NAME])
    np.testing.assert_array_equal(data.observed_data["x"], x)
    assert data.posterior_predictive["x"].shape == (1, 50, 300, 3)


def test_plots_of_one_parameter_show_what_they_are_given(fitted):
    model, x = fitted
    calibration = diagnostics.Calibration(pd.DataFrame({NAME: np.linspace(0.01, 0.24, 40)}))
    figures = {
        "pairs": diagnostics.plot_pairs(model, truth={NAME: 7.0}),
        "series": diagnostics.plot_trajectories(model, x[0]),
        "ranks": diagnostics.plot_ranks(calibration),
        "coverage": diagnostics.plot_coverage(calibration),
        "check": diagnostics.plot_predictive(diagnostics.predictive_check(model, x, {"m": np.max})),
        "misfit": diagnostics.plot_misfit(model),
    }
    for figure in figures.values():
        figure.canvas.draw()
    axes = {name: figure.axes[0] for name, figure in figures.items()}
    assert axes["pairs"].get_xlim()[1] > 7
    np.testing.assert_array_equal(axes["series"].lines[-1].get_ydata(), x[0])
    assert [bar.get_height() for bar in axes["ranks"].containers[0]] == [40, 0, 0, 0]
    assert axes["coverage"].lines[0].get_ydata()[25] == 0
    assert axes["check"].lines[0].get_xdata()[0] == x.max()
    assert "does not fit" in axes["misfit"].get_title()
    plt.close("all")


@pytest.mark.parametrize(("size", "panels"), [(3, 6), (11, 11)])
def test_pairs_fall_back_to_margins_for_many_parameters(size, panels):
    figure = diagnostics.plot_pairs({"w": np.random.default_rng(0).random((20, size))})
    assert len(figure.axes) == panels
    plt.close(figure)


def test_images_are_tiled_row_by_row_on_one_scale():
    images = 10 + np.arange(5.0)[:, None, None] * np.ones((5, 2, 4))
    figure = diagnostics.plot_images(images, columns=3, labels=["first", NAME])
    figure.canvas.draw()
    shown = figure.axes[0].images[0].get_array()
    np.testing.assert_array_equal(shown[1::4, 1::6], [[0, 0.25, 0.5], [0.75, 1, 1]])
    with pytest.raises(ValueError, match=r"\(5, 8\)"):
        diagnostics.plot_images(images.reshape(5, 8))
    plt.close(figure)


@pytest.mark.parametrize("error", [0, 0.5])
def test_ratio_spread_ignores_what_is_free_of_the_parameters(error):
    beta, x = np.random.default_rng(0).standard_normal(200), np.arange(4.0)

    def exact(params):
        return stats.norm.logpdf(x[:, None], params["mean"])

    model = SimpleNamespace(
        q=SimpleNamespace(sample=lambda n, rng: (beta, None)),
        prior=SimpleNamespace(to_params=lambda beta: {"mean": beta}),
        log_ratio=lambda x, params, context: exact(params) + x[:, None] ** 3 + error * beta,
    )
    spread = diagnostics.ratio_spread(model, x, lambda params: exact(params).sum(0))
    assert spread == pytest.approx(4 * error * beta.std(), abs=1e-9)


def test_the_head_is_steadier_at_the_posterior_than_at_a_random_start():
    spreads = diagnostics.stability_experiment(epochs=3)
    assert list(spreads.index) == [100, 200, 300]
    assert 0 < spreads["frozen at the posterior"].mean() < spreads["frozen at random"].mean()
    assert len(diagnostics.plot_stability(spreads).axes[0].lines) == 3
    plt.close("all")
