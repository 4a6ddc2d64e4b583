"""The plots of the misfit test and of trajectories, on models whose answers are known."""

from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from tensorflow_probability import distributions as tfd

import dim_zoo as dz
from dim_zoo import diagnostics
from dim_zoo.cli import arguments, jobs
from dim_zoo.data.observations import RowShapes
from dim_zoo.simulation.misspecification import Misfit


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def with_misfit(statistic, freedom, **changes):
    law = stats.chi2(freedom)
    p_value, excess = law.sf(statistic), max(statistic / law.isf(0.01), 1)
    fields = {"p_value": p_value, "rejected": p_value < 0.01, "excess": excess} | changes
    return SimpleNamespace(misfit=Misfit(statistic, freedom, message="", **fields))


@pytest.mark.parametrize(
    ("model", "verdict"),
    [
        (with_misfit(0.2, 0.8), "No misfit found"),
        (with_misfit(4e6, 40), "The model does not fit (p < 0.001)"),
        (with_misfit(9, 10, tested=False), "Not tested"),
        (with_misfit(9, 10, rejected=True, p_value=0.002), "fail too often (p = 0.002)"),
    ],
)
def test_the_misfit_plot_shows_the_data_the_threshold_and_the_verdict(model, verdict):
    (axes,) = diagnostics.plot_misfit(model).axes
    freedom, (low, high) = model.misfit.degrees_of_freedom, axes.get_xlim()
    observed = axes.lines[0].get_xdata()[0]
    threshold = axes.patches[0].get_patch_transform().transform(axes.patches[0].get_path().vertices)
    assert observed == model.misfit.statistic / freedom and low < observed < high
    assert threshold[:, 0].min() == pytest.approx(stats.chi2(freedom).isf(0.01) / freedom)
    assert verdict in axes.get_title()


class Lines:
    """Two variables that rise and fall with a slope that is the covariate."""

    shapes = RowShapes((4, 2), ())

    def require_fitted(self):
        pass

    def sample_posterior(self, n, seed):
        return {"unused": np.zeros(n)}

    def run_simulator(self, params, context, seed):
        return context[:, None, None] * np.outer(range(4), [1, -1])


SLOPES = np.array([1.0, 2.0, 5.0])
SERIES = Lines().run_simulator(None, SLOPES, 0)


def test_each_subject_has_its_own_name_data_and_prediction_on_real_dates():
    dates, labels = pd.date_range("2020-03-01", periods=4, freq="7D"), ["Ann", "Bo", "$Cy^$"]
    figure = diagnostics.plot_trajectories(
        Lines(), SERIES + 9, times=dates, names=["up", "down"], context=SLOPES, subjects=labels
    )
    figure.canvas.draw()
    assert len(figure.axes) == 6
    for (i, k), axes in zip(np.ndindex(3, 2), figure.axes):
        median, observed = axes.lines
        assert (axes.get_title(), axes.get_ylabel()) == (labels[i], ["up", "down"][k])
        np.testing.assert_array_equal(median.get_xdata(), dates)
        np.testing.assert_array_equal(median.get_ydata(), SERIES[i, :, k])
        np.testing.assert_array_equal(observed.get_ydata(), SERIES[i, :, k] + 9)
        low, high = axes.get_ylim()
        assert low < SERIES[..., k].min() and SERIES[..., k].max() + 9 < high


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"times": [0, 1]}, r"4 times and 2 variables.*\(2,\)"),
        ({"names": ["up"]}, "4 times and 2 variables.*'up'"),
        ({"subjects": ["Ann"]}, "each of the 3 series"),
        ({"subjects": True, "x": None}, "there is no `x`"),
    ],
)
def test_labels_that_do_not_match_the_series_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        diagnostics.plot_trajectories(Lines(), **{"x": SERIES, "context": SLOPES} | options)


def test_a_subject_of_an_ode_model_follows_its_own_parameters():
    class Known(dz.ODEModel):
        shapes = RowShapes((3, 1), None)

        def require_fitted(self):
            pass

        def sample_posterior(self, n, seed):
            return {"rate": np.ones(n), "rate_spread": np.ones(n)}

        def sample_locals(self, x, n, mask, seed):
            return {"rate": np.tile(SLOPES, (n, 1))}

    prior, times = {"rate": tfd.LogNormal(0.0, 1.0)}, np.array([10, 10.1, 10.3])
    model = Known(lambda t, z, p: [-p["rate"] * z[0]], prior, times, {"drug": 1.0}, vary="rate")
    figure = diagnostics.plot_trajectories(model, np.ones((3, 3, 1)), subjects=True)
    for rate, axes in zip(SLOPES, figure.axes, strict=True):
        exact = np.c_[times, np.exp(-rate * (times - 10))]
        np.testing.assert_allclose(axes.lines[0].get_xydata(), exact, rtol=0.01)
        assert axes.get_ylabel() == "drug"


def test_the_command_plots_a_file_in_its_own_terms(tmp_path):
    rows = [f"{town},{day},3" for town in ("Ely", "Rye") for day in (100, 117, 134)]
    (tmp_path / "a.csv").write_text("\n".join(["site,day,ill", *rows]))
    words = ["fit", str(tmp_path / "a.csv"), "--model", "sir", "--column", "infected=ill"]
    labels = jobs.from_arguments(arguments.parser().parse_args(words)).labels
    assert (labels["names"], labels["subjects"]) == (["ill"], ["Ely", "Rye"])
    np.testing.assert_array_equal(labels["times"], 100 + 17 * np.arange(10))
