"""Plots of the diagnostics. Each returns its Matplotlib figure."""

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
from matplotlib.ticker import MaxNLocator
from scipy import stats

from dim_zoo.data.checks import as_finite, check_choice, check_count
from dim_zoo.diagnostics.calibration import Calibration
from dim_zoo.diagnostics.draws import draws_table, point_row
from dim_zoo.diagnostics.predictive import PredictiveCheck, as_observations, posterior_predictive

POSTERIOR, REFERENCE, OBSERVED, BAND = "#1f6fb2", "#e08a1e", "#111111", "#d9d9d9"
MOST_PAIRS = 10  # beyond this many parameters, only the margins are drawn
MOST_PANELS = 100


def plot_pairs(
    posterior: Any,
    truth: Mapping[str, Any] | None = None,
    reference: Any = None,
    names: Sequence[str] | None = None,
) -> Figure:
    """Each parameter's margin and each pair's draws, beside the `truth` and `reference` draws.

    `posterior` and `reference` are fitted models, dicts of draws or DataFrames. `names` picks
    columns, such as `"weights[0]"`.
    """
    table = _as_table(posterior)
    true = point_row(truth, table.columns) if truth else pd.Series(np.nan, table.columns)
    names = [check_choice(name, "names", table.columns) for name in names or table.columns]
    layers = {"posterior": (table, POSTERIOR)}
    if reference is not None:
        layers = {"reference": (_as_table(reference), REFERENCE), **layers}
        for name in names:
            check_choice(name, "each name, to be in `reference`,", layers["reference"][0].columns)
    limits = {n: _limits([draws[n] for draws, _ in layers.values()], true[n]) for n in names}

    if len(names) > MOST_PAIRS:
        figure, margins = _panels(len(names))
    else:
        side = max(1.7 * len(names), 3.6)
        figure = plt.figure(figsize=(side, side * 0.95), layout="constrained")
        grid = figure.add_gridspec(len(names), len(names))
        margins = [figure.add_subplot(grid[i, i]) for i in range(len(names))]
        for (column, a), (row, b) in itertools.combinations(enumerate(names), 2):
            axes = figure.add_subplot(grid[row, column])
            for draws, colour in layers.values():
                axes.plot(draws[a][:1500], draws[b][:1500], ".", ms=2, alpha=0.25, color=colour)
            axes.plot(true[a], true[b], "+", color=OBSERVED, ms=11, mew=1.8)
            axes.set(xlim=limits[a], ylim=limits[b])
            last = row == len(names) - 1
            _finish(axes, x=a if last else "", y="" if column else b)
            axes.tick_params(labelbottom=last, labelleft=not column)
    for name, axes in zip(names, margins):
        for draws, colour in layers.values():
            shape = {"histtype": "stepfilled", "density": True, "alpha": 0.55}
            axes.hist(draws[name], 30, range=limits[name], color=colour, **shape)
        axes.axvline(true[name], color=OBSERVED)
        _finish(axes, title=name)
        axes.set(xlim=limits[name], yticks=[])
        axes.spines["left"].set_visible(False)

    colours = {label: colour for label, (_, colour) in layers.items()}
    colours |= {"truth": OBSERVED} if truth else {}
    if len(colours) > 1:
        handles = [Line2D([], [], color=colour, lw=3) for colour in colours.values()]
        place = "upper right" if 1 < len(names) <= MOST_PAIRS else "outside upper right"
        figure.legend(handles, list(colours), loc=place, frameon=False)
    return figure


def plot_trajectories(
    model: Any,
    x: Any = None,
    mask: Any = None,
    times: Any = None,
    names: Sequence[str] | None = None,
    context: Any = None,
    most: int = 10,
    seed: int = 0,
) -> Figure:
    """The median and the 50% and 90% bands of a new series, under the first `most` series of `x`.

    Observations are `[T]` or `[T, K]`. An `ODEModel` supplies its own `times` and `names`.
    """
    if context is None:
        paths = posterior_predictive(model, 2000, seed=seed)
    else:
        paths = np.concatenate(posterior_predictive(model, 200, np.asarray(context)[:most], seed))
    if paths.ndim not in (2, 3):
        raise ValueError(
            f"A series has shape [T] or [T, K], but an observation has shape {paths.shape[1:]}. "
            "Use `plot_predictive` for other data."
        )
    bands = np.nanquantile(np.atleast_3d(paths), [0.05, 0.25, 0.5, 0.75, 0.95], axis=0)
    times = getattr(model, "times", np.arange(bands.shape[1])) if times is None else times
    names = names or getattr(model, "measured", [f"x[{k}]" for k in range(bands.shape[2])])
    if x is not None:
        x = np.atleast_3d(as_observations(model, x, context, mask)[0][:most])
    figure, panels = _panels(len(names), size=(4.6, 3.0), columns=2)
    for k, (name, axes) in enumerate(zip(names, panels)):
        low, lower, median, upper, high = bands[..., k]
        axes.fill_between(times, low, high, color=POSTERIOR, alpha=0.18, lw=0, label="90%")
        axes.fill_between(times, lower, upper, color=POSTERIOR, alpha=0.35, lw=0, label="50%")
        axes.plot(times, median, color=POSTERIOR, label="median")
        if x is not None:
            size = 4 if len(x) == 1 else 2
            axes.plot(times, x[..., k].T, "o", color=OBSERVED, ms=size)[0].set_label("observed")
        _finish(axes, x="time", title=name, ticks=5)
    _legend(figure, panels[0])
    return figure


def plot_ranks(calibration: Calibration) -> Figure:
    """Histograms of the truth's rank. A ∪ means too narrow, a ∩ too wide, and a slope biased."""
    ranks = calibration.ranks
    bins = int(np.clip(len(ranks) // 10, 4, 20))
    band = stats.binom(len(ranks), 1 / bins).interval(0.99)
    figure, panels = _panels(ranks.shape[1])
    for name, axes in zip(ranks, panels):
        axes.axhspan(*band, color=BAND, label="99% band if right")
        axes.hist(ranks[name], bins, range=(0, 1), color=POSTERIOR, alpha=0.75, rwidth=0.92)
        _finish(axes, x="rank of the truth", y="data sets", title=name)
    _legend(figure, panels[0])
    return figure


def plot_coverage(calibration: Calibration) -> Figure:
    """How often each central interval held the truth. Below the band is overconfident."""
    levels, count = np.linspace(0, 1, 51), len(calibration.ranks)
    band = np.array(stats.binom(count, levels).interval(0.99)) / count
    coverage = calibration.coverage(list(levels))
    figure, panels = _panels(len(coverage))
    for (name, held), axes in zip(coverage.iterrows(), panels):
        axes.fill_between(levels, *band, color=BAND, label="99% band if right")
        axes.plot(levels, held, color=POSTERIOR)
        _finish(axes, x="level", y="coverage", title=name)
    _legend(figure, panels[0])
    return figure


def plot_predictive(check: PredictiveCheck) -> Figure:
    """Each statistic of the data against its posterior predictive distribution."""
    figure, panels = _panels(len(check.observed))
    for (name, row), axes in zip(check.table.iterrows(), panels):
        copies = check.replicated[name].dropna()
        axes.hist(copies, 25, color=POSTERIOR, alpha=0.55, label="simulated")
        axes.axvline(row["observed"], color=OBSERVED, label="observed")
        _finish(axes, title=f"{name}  (p = {row['p_value']:.2f})")
        axes.set_yticks([])
    _legend(figure, panels[0])
    return figure


def plot_misfit(model: Any) -> Figure:
    """The misfit statistic against the χ² law that it has when the simulator made the data."""
    misfit = model.misfit
    if not misfit.degrees_of_freedom:
        raise ValueError("This fit left no degrees of freedom for the misfit test to plot.")
    law = stats.chi2(misfit.degrees_of_freedom)
    grid = np.linspace(law.ppf(0.002), law.ppf(0.9999), 200)
    figure, (axes,) = _panels(1, size=(4.6, 3.0))
    axes.fill_between(grid, law.pdf(grid), color=POSTERIOR, alpha=0.55, label="if the model fits")
    axes.axvline(min(misfit.statistic, 1.5 * grid[-1]), color=OBSERVED, label="observed")
    beyond = ", off the scale" if misfit.statistic > 1.5 * grid[-1] else ""
    title = f"{misfit.statistic:.3g}{beyond} (p = {misfit.p_value:.2g})"
    _finish(axes, x=f"χ² with {misfit.degrees_of_freedom:.3g} degrees of freedom", title=title)
    _legend(figure, axes)
    return figure


def plot_stability(spreads: pd.DataFrame) -> Figure:
    """The result of `stability_experiment`: the head's error against steps, in each regime."""
    figure, (axes,) = _panels(1, size=(5.6, 3.4))
    for regime in spreads:
        axes.plot(spreads[regime], label=regime)
    _finish(axes, x="step", y="spread of r − log p over q(β), nats", ticks=5)
    axes.set_yscale("log")
    _legend(figure, axes)
    return figure


def plot_images(images: Any, columns: int = 8, labels: Sequence[str] | None = None) -> Figure:
    """A grid of images `[n, H, W]` or `[n, H, W, C]` on one scale; `labels` name its rows."""
    images = as_finite(images, "images").astype(np.float32)
    images = images[..., None] if images.ndim == 3 else images
    if images.ndim != 4 or images.shape[3] not in (1, 3, 4):
        raise ValueError(
            f"`images` must be [n, H, W] or [n, H, W, 1, 3 or 4], but its shape is {images.shape}."
        )
    count, height, width, channels = images.shape
    columns = min(check_count(columns, "columns"), count)
    rows = math.ceil(count / columns)
    shades = (images - images.min()) / (np.ptp(images) or 1)
    tiles = np.pad(shades, [(0, rows * columns - count), (1, 1), (1, 1), (0, 0)], constant_values=1)
    grid = tiles.reshape(rows, columns, *tiles.shape[1:]).swapaxes(1, 2)
    inches = min(0.8, 16 / max(rows, columns))
    size = (inches * columns + bool(labels), inches * rows * height / width)
    figure, axes = plt.subplots(figsize=size, layout="constrained")
    axes.imshow(grid.reshape(rows * (height + 2), -1, channels), "gray", vmin=0, vmax=1)
    labels = labels or []
    axes.set_yticks((np.arange(len(labels)) + 0.5) * (height + 2), labels, parse_math=False)
    axes.set(xticks=[], frame_on=False)
    axes.tick_params(length=0)
    return figure


def _as_table(source: Any) -> pd.DataFrame:
    is_model = hasattr(source, "sample_posterior")
    return draws_table(source.sample_posterior(4000, seed=0) if is_model else source)


def _limits(samples: Sequence[pd.Series], truth: float) -> tuple[float, float]:
    ends = [truth, *(end for values in samples for end in values.quantile([0.001, 0.999]))]
    low, high = np.nanmin(ends), np.nanmax(ends)
    margin = 0.06 * (high - low) or 0.01 * abs(high) or 1.0
    return low - margin, high + margin


def _panels(
    count: int, size: tuple[float, float] = (2.6, 2.2), columns: int = 5
) -> tuple[Figure, list[Any]]:
    if count > MOST_PANELS:
        raise ValueError(f"A plot has at most {MOST_PANELS} panels, but this needs {count}.")
    rows = math.ceil(count / columns)
    columns = math.ceil(count / rows)
    figsize = (max(size[0] * columns, 3.6), size[1] * rows + 0.4)
    figure = plt.figure(figsize=figsize, layout="constrained")
    return figure, [figure.add_subplot(rows, columns, i + 1) for i in range(count)]


def _finish(axes: Any, x: str = "", y: str = "", title: str = "", ticks: int = 3) -> None:
    """Label and tidy a panel. Names are the user's text, so `$` never starts mathematics."""
    for label, text in ((axes.set_xlabel, x), (axes.set_ylabel, y), (axes.set_title, title)):
        label(text, parse_math=False, fontsize=10)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 5, 10]))
    axes.ticklabel_format(useOffset=False)
    axes.tick_params(labelsize=8)
    low, high = axes.get_xlim()
    if high - low < 0.01 * abs(high):  # labels with so many digits would run together
        axes.tick_params("x", labelrotation=20)
    axes.spines[["top", "right"]].set_visible(False)


def _legend(figure: Figure, axes: Any) -> None:
    handles, labels = axes.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=len(labels), frameon=False)
