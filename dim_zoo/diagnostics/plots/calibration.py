"""Plots that show whether inference is right: ranks, coverage and the head's stability."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from dim_zoo.diagnostics.calibration import Calibration
from dim_zoo.diagnostics.plots.panels import (
    BAND,
    OBSERVED,
    POSTERIOR,
    add_legend,
    finish,
    new_panels,
    p_text,
)
from dim_zoo.diagnostics.tarp import Tarp

LEVELS = np.linspace(0, 1, 51).tolist()


def plot_ranks(calibration: Calibration) -> Figure:
    """Histograms of the truth's rank. A ∪ means too narrow, a ∩ too wide, and a slope biased."""
    ranks = calibration.ranks
    bins = int(np.clip(len(ranks) // 10, 4, 20))
    band = stats.binom(len(ranks), 1 / bins).interval(0.99)
    figure, panels = new_panels(ranks.shape[1])
    for name, axes in zip(ranks, panels):
        axes.axhspan(*band, color=BAND, label="99% band if right")
        axes.hist(ranks[name], bins, range=(0, 1), color=POSTERIOR, alpha=0.75, rwidth=0.92)
        finish(axes, x="rank of the truth", y="data sets", title=name)
    add_legend(figure, panels[0])
    return figure


def plot_coverage(calibration: Calibration) -> Figure:
    """How often each central interval held the truth. Below the band is overconfident."""
    coverage = calibration.coverage(LEVELS)
    figure, panels = new_panels(len(coverage))
    for (name, held), axes in zip(coverage.iterrows(), panels):
        _coverage_curve(axes, held, len(calibration.ranks))
        finish(axes, x="level", y="coverage", title=name)
    add_legend(figure, panels[0])
    return figure


def plot_tarp(result: Tarp | Calibration) -> Figure:
    """The joint posterior's coverage. Below the band is too narrow or shifted, above too wide."""
    tarp = result.tarp if isinstance(result, Calibration) else result
    if not isinstance(tarp, Tarp):
        raise ValueError(
            "`plot_tarp` takes the result of `simulation_based_calibration` or `tarp_coverage`, "
            f"but this {type(result).__name__} holds no TARP coverage."
        )
    figure, (axes,) = new_panels(1, size=(4.2, 3.8))
    _coverage_curve(axes, tarp.coverage(LEVELS), len(tarp.credibility))
    axes.text(0.02, 0.98, "too wide", va="top", color="grey")
    axes.text(0.98, 0.02, "too narrow or shifted", ha="right", color="grey")
    title = f"TARP, {len(tarp.credibility):,} data sets ({p_text(tarp.p_value)})"
    finish(axes, x="credibility level", y="coverage", title=title, ticks=6)
    add_legend(figure, axes)
    return figure


def _coverage_curve(axes: Any, held: pd.Series, count: int) -> None:
    band = np.array(stats.binom(count, LEVELS).interval(0.99)) / count
    axes.fill_between(LEVELS, *band, color=BAND, label="99% band if right")
    axes.plot(LEVELS, held, color=POSTERIOR)
    axes.plot([0, 1], [0, 1], ":", color=OBSERVED, lw=1)


def plot_stability(spreads: pd.DataFrame) -> Figure:
    """The result of `stability_experiment`: the head's error against steps, in each regime."""
    figure, (axes,) = new_panels(1, size=(5.6, 3.4))
    for regime in spreads:
        axes.plot(spreads[regime], label=regime)
    finish(axes, x="step", y="spread of r − log p over q(β), nats", ticks=5)
    axes.set_yscale("log")
    add_legend(figure, axes)
    return figure
