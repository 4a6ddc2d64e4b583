"""The posterior's margins and pairs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator

from dim_zoo.data.checks import check_choice
from dim_zoo.diagnostics.draws import draws_table, point_row
from dim_zoo.diagnostics.plots.panels import (
    OBSERVED,
    POSTERIOR,
    REFERENCE,
    finish,
    new_panels,
)
from dim_zoo.inference.seeds import generator

MOST_PAIRS = 10  # beyond this many parameters, only the margins are drawn
MOST_BARS = 40


def plot_pairs(
    posterior: Any,
    truth: Mapping[str, Any] | None = None,
    reference: Any = None,
    names: Sequence[str] | None = None,
) -> Figure:
    """Each parameter's margin and each pair's draws, beside the `truth` and `reference` draws.

    `posterior` and `reference` are fitted models, dicts of draws or DataFrames. `names` picks
    columns, such as `"weights[0]"`. A discrete parameter has bars, and its dots are spread out.
    """
    table = _as_table(posterior)
    true = point_row(truth, table.columns) if truth else pd.Series(np.nan, table.columns)
    names = [check_choice(name, "names", table.columns) for name in names or table.columns]
    layers = {"posterior": (table, POSTERIOR)}
    if reference is not None:
        layers = {"reference": (_as_table(reference), REFERENCE), **layers}
        for name in names:
            check_choice(name, "each name, to be in `reference`,", layers["reference"][0].columns)
    pooled = {n: [draws[n] for draws, _ in layers.values()] for n in names}
    gaps = {name: _gap(pd.concat(samples)) for name, samples in pooled.items()}
    limits = {name: _limits(pooled[name], true[name], gaps[name]) for name in names}
    rng = generator(0, "dots")

    def dots(values: pd.Series) -> np.ndarray:
        some = values.to_numpy()[:1500]
        return some + gaps[values.name] * rng.uniform(-0.3, 0.3, len(some))

    if len(names) > MOST_PAIRS:
        figure, margins = new_panels(len(names))
    else:
        side = max(1.7 * len(names), 3.6)
        figure = plt.figure(figsize=(side, side * 0.95), layout="constrained")
        grid = figure.add_gridspec(len(names), len(names))
        margins = [figure.add_subplot(grid[i, i]) for i in range(len(names))]
        for (column, a), (row, b) in itertools.combinations(enumerate(names), 2):
            axes = figure.add_subplot(grid[row, column])
            for draws, colour in layers.values():
                axes.plot(dots(draws[a]), dots(draws[b]), ".", ms=2, alpha=0.25, color=colour)
            axes.plot(true[a], true[b], "+", color=OBSERVED, ms=11, mew=1.8)
            axes.set(xlim=limits[a], ylim=limits[b])
            last = row == len(names) - 1
            finish(axes, x=a if last else "", y="" if column else b)
            _mark_values(axes.xaxis, pooled[a], gaps[a])
            _mark_values(axes.yaxis, pooled[b], gaps[b])
            axes.tick_params(labelbottom=last, labelleft=not column)
    for name, axes in zip(names, margins):
        for draws, colour in layers.values():
            if gaps[name]:
                shares = draws[name].value_counts(normalize=True)
                axes.bar(shares.index, shares, 0.8 * gaps[name], color=colour, alpha=0.55)
            else:
                shape = {"histtype": "stepfilled", "density": True, "alpha": 0.55}
                axes.hist(draws[name], _bins(draws[name], *limits[name]), color=colour, **shape)
        axes.axvline(true[name], color=OBSERVED)
        finish(axes, title=name)
        _mark_values(axes.xaxis, pooled[name], gaps[name])
        axes.set(xlim=limits[name], yticks=[])
        axes.spines["left"].set_visible(False)

    colours = {label: colour for label, (_, colour) in layers.items()}
    colours |= {"truth": OBSERVED} if truth else {}
    if len(colours) > 1:
        handles = [Line2D([], [], color=colour, lw=3) for colour in colours.values()]
        place = "upper right" if 1 < len(names) <= MOST_PAIRS else "outside upper right"
        figure.legend(handles, list(colours), loc=place, frameon=False)
    return figure


def _as_table(source: Any) -> pd.DataFrame:
    is_model = hasattr(source, "sample_posterior")
    return draws_table(source.sample_posterior(4000, seed=0) if is_model else source)


def _gap(values: pd.Series) -> float:
    """The least step between the values of a discrete parameter that has few; 0 for any other."""
    seen = np.unique(values)
    if len(seen) > MOST_BARS or len(seen) > len(values) / 10:
        return 0.0
    return float(np.diff(seen).min()) if len(seen) > 1 else 1.0


def _bins(values: pd.Series, low: float, high: float) -> np.ndarray:
    """About 30 bins. Each holds equally many whole numbers, if the values are such."""
    if (values % 1).any():
        return np.linspace(low, high, 31)
    step = math.ceil((high - low) / 30)
    return np.arange(round(low) - 0.5, high + step, step)


def _mark_values(axis: Any, samples: Sequence[pd.Series], gap: float) -> None:
    if gap:
        axis.set_major_locator(FixedLocator(np.unique(pd.concat(samples)).tolist(), nbins=6))


def _limits(samples: Sequence[pd.Series], truth: float, gap: float) -> tuple[float, float]:
    ends = [truth, *(end for values in samples for end in values.quantile([0.001, 0.999]))]
    low, high = np.nanmin(ends), np.nanmax(ends)
    margin = max(0.06 * (high - low), 0.7 * gap) or 0.01 * abs(high) or 1.0
    return low - margin, high + margin
