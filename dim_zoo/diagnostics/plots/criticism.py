"""Plots that show whether a model suits the data, and which of several does best."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter
from scipy import stats

from dim_zoo.diagnostics.plots.panels import (
    BAND,
    OBSERVED,
    POSTERIOR,
    REJECTED,
    add_legend,
    finish,
    new_panels,
    p_text,
)
from dim_zoo.diagnostics.predictive import PredictiveCheck
from dim_zoo.simulation.settings import MISFIT_LEVEL


def plot_predictive(check: PredictiveCheck) -> Figure:
    """Each statistic of the data against its posterior predictive distribution."""
    figure, panels = new_panels(len(check.observed))
    for (name, row), axes in zip(check.table.iterrows(), panels):
        copies = check.replicated[name].dropna()
        axes.hist(copies, 25, color=POSTERIOR, alpha=0.55, label="simulated")
        axes.axvline(row["observed"], color=OBSERVED, label="observed")
        finish(axes, title=f"{name}  (p = {row['p_value']:.2f})")
        axes.set_yticks([])
    add_legend(figure, panels[0])
    return figure


def plot_misfit(model: Any) -> Figure:
    """How far the data lie from the model's simulations, beside how far its own data would lie.

    The scale is logarithmic, in multiples of the mean statistic of data that the simulator made.
    """
    misfit = model.misfit
    if not (freedom := misfit.degrees_of_freedom):
        raise ValueError("This fit left no degrees of freedom for the misfit test to plot.")
    law = stats.chi2(freedom, scale=1 / freedom)
    observed = max(misfit.statistic / freedom, 1e-3)
    # The test resamples, so its own threshold can lie beyond that of the χ² law.
    critical = max(law.isf(MISFIT_LEVEL), observed)
    critical = observed / misfit.excess if misfit.excess > 1 else critical
    low, high = min(max(law.ppf(0.002), 1e-3), observed), max(critical, observed)
    low, high = low / (high / low) ** 0.1, high * (high / low) ** 0.25
    grid = np.geomspace(low, high, 2000)
    density = grid * law.pdf(grid)

    figure, (axes,) = new_panels(1, size=(6.6, 2.9))
    own, level = "data from the model", f"rejected (p < {MISFIT_LEVEL})"
    axes.fill_between(grid, density / density.max(), color=POSTERIOR, alpha=0.55, lw=0, label=own)
    axes.axvspan(critical, high, color=REJECTED, alpha=0.12, lw=0, label=level)
    axes.plot([observed] * 2, [0, 1.08], color=OBSERVED, lw=2, label="your data")
    axes.text(observed, 1.11, f"{observed:,.{0 if observed >= 100 else 2}f}", ha="center")
    title = f"{_verdict(misfit)} ({p_text(misfit.p_value)})"
    finish(axes, x="squared distance from the simulations (1 is usual)", title=title)
    axes.set(xscale="log", xlim=(low, high), ylim=(0, 1.28), yticks=[])
    if high / low > 8:
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 2000 else (1,)))
    else:
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.xaxis.set(major_formatter="{x:,g}", minor_formatter=NullFormatter())
    axes.spines["left"].set_visible(False)
    add_legend(figure, axes)
    return figure


def _verdict(misfit: Any) -> str:
    if not misfit.rejected:
        return "No misfit found" if misfit.tested else "Not tested: too few simulations"
    if misfit.excess > 1:
        return "The model does not fit"
    return "The model does not fit: its simulations fail too often"


def plot_comparison(table: pd.DataFrame) -> Figure:
    """The result of `compare`: each log Bayes factor with two standard errors on either side.

    An arrow marks a lead that may be far greater.
    """
    table = table.sort_values("log_bayes_factor")
    figure, (axes,) = new_panels(1, size=(6.6, 1.2 + 0.45 * len(table)))
    span = max(-(table["log_bayes_factor"] - 2 * table["standard_error"]).min(), 4)
    axes.axvspan(-math.log(20), 0, color=BAND, lw=0, label="within a factor of 20 of the best")
    labels = []
    for i, (name, row) in enumerate(table.iterrows()):
        at, colour = row["log_bayes_factor"], REJECTED if row["misfit"] else POSTERIOR
        axes.errorbar(at, i, xerr=2 * row["standard_error"], fmt="o", color=colour, capsize=3)
        if row["lower_bound"]:
            axes.annotate(
                "",
                (-1.15 * span, i),
                (at, i),
                arrowprops={"arrowstyle": "->", "color": colour, "ls": ":"},
            )
        chance = f"{row['probability']:.2g}" if row["probability"] >= 1e-3 else "< 0.001"
        labels.append(f"{name}\nprobability {chance}" + ", does not fit" * row["misfit"])
    title = "No model fits" if table["misfit"].all() else ""
    finish(axes, x="log Bayes factor against the best model", title=title, ticks=7)
    axes.set_yticks(range(len(table)), labels, parse_math=False)
    axes.set(
        xlim=(-1.2 * span, max(axes.get_xlim()[1], 0.06 * span)), ylim=(-0.6, len(table) - 0.4)
    )
    add_legend(figure, axes)
    return figure
