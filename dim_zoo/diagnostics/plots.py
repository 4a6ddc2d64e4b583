"""Plots of the diagnostics. Each returns its Matplotlib figure."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, LogLocator, MaxNLocator, NullFormatter, ScalarFormatter
from scipy import stats

from dim_zoo.data.checks import as_finite, check_choice, check_count
from dim_zoo.diagnostics.calibration import Calibration
from dim_zoo.diagnostics.draws import draws_table, point_row
from dim_zoo.diagnostics.predictive import PredictiveCheck, as_observations, posterior_predictive
from dim_zoo.diagnostics.tarp import Tarp
from dim_zoo.simulation.settings import MISFIT_LEVEL

POSTERIOR, REFERENCE, OBSERVED, BAND = "#1f6fb2", "#e08a1e", "#111111", "#d9d9d9"
REJECTED = "#b2341f"
MOST_PAIRS = 10  # beyond this many parameters, only the margins are drawn
MOST_PANELS, MOST_BARS = 100, 40
LEVELS = np.linspace(0, 1, 51).tolist()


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
    rng = np.random.default_rng(0)

    def dots(values: pd.Series) -> np.ndarray:
        some = values.to_numpy()[:1500]
        return some + gaps[values.name] * rng.uniform(-0.3, 0.3, len(some))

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
                axes.plot(dots(draws[a]), dots(draws[b]), ".", ms=2, alpha=0.25, color=colour)
            axes.plot(true[a], true[b], "+", color=OBSERVED, ms=11, mew=1.8)
            axes.set(xlim=limits[a], ylim=limits[b])
            last = row == len(names) - 1
            _finish(axes, x=a if last else "", y="" if column else b)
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
        _finish(axes, title=name)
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


def plot_trajectories(
    model: Any,
    x: Any = None,
    mask: Any = None,
    times: Any = None,
    names: Sequence[str] | None = None,
    context: Any = None,
    most: int = 10,
    seed: int = 0,
    subjects: bool | Sequence[str] = False,
    time_label: str = "time",
) -> Figure:
    """The median and the 50% and 90% bands of a new series, under the first `most` series of `x`.

    Args:
        x: observations, each `[T]` or `[T, K]`.
        times, names: the T times or dates, and the K variables. An `ODEModel` supplies its own.
        subjects: True, or a label for each series of `x`, gives each its own panels. Their bands
            are at its own covariates, and at its own values of an `ODEModel`'s `vary` parameters.
    """
    most, labels = check_count(most, "most"), [""]
    if x is not None:
        x, context = as_observations(model, x, context, mask)
    if subjects is not False:
        labels = _subject_labels(subjects, x)[:most]
    x, context = (None if given is None else np.asarray(given)[:most] for given in (x, context))
    paths = _paths(model, x, context, subjects is not False, seed)
    steps, variables = paths.shape[2:]
    times = getattr(model, "times", np.arange(steps)) if times is None else times
    if names is None:
        numbered = [f"x[{k}]" for k in range(variables)] if variables > 1 else ["x"]
        names = getattr(model, "measured", numbered)
    names = [names] if isinstance(names, str) else list(names)
    if np.shape(times) != (steps,) or len(names) != variables:
        raise ValueError(
            f"A series has {steps} times and {variables} variables, but `times` has shape "
            f"{np.shape(times)} and `names` is {names}. Give one of each."
        )
    times = np.asarray(times)
    if subjects is False:
        figure, panels = _panels(variables, size=(4.6, 3.0), columns=2)
    else:
        columns = variables * max(4 // variables, 1)
        figure, panels = _panels(len(labels) * variables, (3.2, 2.2), columns, group=variables)
    bands = np.nanquantile(paths, [0.05, 0.25, 0.5, 0.75, 0.95], axis=0)
    for (i, k), axes in zip(np.ndindex(len(labels), variables), panels):
        low, lower, median, upper, high = bands[:, i % bands.shape[1], :, k]
        axes.fill_between(times, low, high, color=POSTERIOR, alpha=0.18, lw=0, label="90%")
        axes.fill_between(times, lower, upper, color=POSTERIOR, alpha=0.35, lw=0, label="50%")
        axes.plot(times, median, color=POSTERIOR, label="median")
        if x is not None:
            shown = np.atleast_3d(x if subjects is False else x[i : i + 1])[..., k]
            size = 4 if len(shown) == 1 else 2
            axes.plot(times, shown.T, "o", color=OBSERVED, ms=size)[0].set_label("observed")
        if i:
            axes.sharey(panels[k])
            axes.autoscale(axis="y")
        _finish(axes, x=time_label, y=names[k], title=labels[i], ticks=5)
    _legend(figure, panels[0])
    return figure


def _subject_labels(subjects: Any, x: np.ndarray | None) -> list[str]:
    if x is None:
        raise ValueError("`subjects` shows each series of `x`, but there is no `x`. Pass the data.")
    if subjects is True:
        return [f"series {i}" for i in range(len(x))]
    if np.shape(subjects) != (len(x),):
        raise ValueError(
            f"`subjects` must be True, or a label for each of the {len(x)} series, but it is "
            f"{str(subjects)[:80]}. To show only some series, pass only those as `x`."
        )
    return [str(label) for label in subjects]


def _paths(model: Any, x: Any, context: Any, apart: bool, seed: int) -> np.ndarray:
    """Simulated series `[n, subjects, T, K]`, with one subject if all have the same law."""
    if apart and getattr(model, "vary", None):
        paths = model.replicate_series(x, 500, mask=np.isfinite(x), seed=seed)
    elif context is None:
        paths = posterior_predictive(model, 2000, seed=seed)[:, None]
    else:
        paths = posterior_predictive(model, 200, context, seed)
    if paths.ndim not in (3, 4):
        raise ValueError(
            f"A series has shape [T] or [T, K], but an observation has shape {paths.shape[2:]}. "
            "Use `plot_predictive` for other data."
        )
    paths = paths.reshape(*paths.shape[:3], -1)
    return paths if apart else paths.reshape(-1, 1, *paths.shape[2:])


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
    coverage = calibration.coverage(LEVELS)
    figure, panels = _panels(len(coverage))
    for (name, held), axes in zip(coverage.iterrows(), panels):
        _coverage_curve(axes, held, len(calibration.ranks))
        _finish(axes, x="level", y="coverage", title=name)
    _legend(figure, panels[0])
    return figure


def plot_tarp(result: Tarp | Calibration) -> Figure:
    """The joint posterior's coverage. Below the band is too narrow or shifted, above too wide."""
    tarp = result.tarp if isinstance(result, Calibration) else result
    if not isinstance(tarp, Tarp):
        raise ValueError(
            "`plot_tarp` takes the result of `simulation_based_calibration` or `tarp_coverage`, "
            f"but this {type(result).__name__} holds no TARP coverage."
        )
    figure, (axes,) = _panels(1, size=(4.2, 3.8))
    _coverage_curve(axes, tarp.coverage(LEVELS), len(tarp.credibility))
    axes.text(0.02, 0.98, "too wide", va="top", color="grey")
    axes.text(0.98, 0.02, "too narrow or shifted", ha="right", color="grey")
    title = f"TARP, {len(tarp.credibility):,} data sets ({_p_text(tarp.p_value)})"
    _finish(axes, x="credibility level", y="coverage", title=title, ticks=6)
    _legend(figure, axes)
    return figure


def _coverage_curve(axes: Any, held: pd.Series, count: int) -> None:
    band = np.array(stats.binom(count, LEVELS).interval(0.99)) / count
    axes.fill_between(LEVELS, *band, color=BAND, label="99% band if right")
    axes.plot(LEVELS, held, color=POSTERIOR)
    axes.plot([0, 1], [0, 1], ":", color=OBSERVED, lw=1)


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

    figure, (axes,) = _panels(1, size=(6.6, 2.9))
    own, level = "data from the model", f"rejected (p < {MISFIT_LEVEL})"
    axes.fill_between(grid, density / density.max(), color=POSTERIOR, alpha=0.55, lw=0, label=own)
    axes.axvspan(critical, high, color=REJECTED, alpha=0.12, lw=0, label=level)
    axes.plot([observed] * 2, [0, 1.08], color=OBSERVED, lw=2, label="your data")
    axes.text(observed, 1.11, f"{observed:,.{0 if observed >= 100 else 2}f}", ha="center")
    title = f"{_verdict(misfit)} ({_p_text(misfit.p_value)})"
    _finish(axes, x="squared distance from the simulations (1 is usual)", title=title)
    axes.set(xscale="log", xlim=(low, high), ylim=(0, 1.28), yticks=[])
    if high / low > 8:
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 2000 else (1,)))
    else:
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.xaxis.set(major_formatter="{x:,g}", minor_formatter=NullFormatter())
    axes.spines["left"].set_visible(False)
    _legend(figure, axes)
    return figure


def _verdict(misfit: Any) -> str:
    if not misfit.rejected:
        return "No misfit found" if misfit.tested else "Not tested: too few simulations"
    if misfit.excess > 1:
        return "The model does not fit"
    return "The model does not fit: its simulations fail too often"


def _p_text(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"


def plot_comparison(table: pd.DataFrame) -> Figure:
    """The result of `compare`: each log Bayes factor with two standard errors on either side.

    An arrow marks a lead that may be far greater.
    """
    table = table.sort_values("log_bayes_factor")
    figure, (axes,) = _panels(1, size=(6.6, 1.2 + 0.45 * len(table)))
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
    _finish(axes, x="log Bayes factor against the best model", title=title, ticks=7)
    axes.set_yticks(range(len(table)), labels, parse_math=False)
    axes.set(
        xlim=(-1.2 * span, max(axes.get_xlim()[1], 0.06 * span)), ylim=(-0.6, len(table) - 0.4)
    )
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


def _panels(
    count: int, size: tuple[float, float] = (2.6, 2.2), columns: int = 5, group: int = 1
) -> tuple[Figure, list[Any]]:
    """Rows of at most `columns` panels, as even as they can be without splitting a `group`."""
    if count > MOST_PANELS:
        raise ValueError(f"A plot has at most {MOST_PANELS} panels, but this needs {count}.")
    rows = math.ceil(count / columns)
    columns = group * math.ceil(count / rows / group)
    figsize = (max(size[0] * columns, 3.6), size[1] * rows + 0.4)
    figure = plt.figure(figsize=figsize, layout="constrained")
    return figure, [figure.add_subplot(rows, columns, i + 1) for i in range(count)]


def _finish(axes: Any, x: str = "", y: str = "", title: str = "", ticks: int = 3) -> None:
    """Label and tidy a panel. Names are the user's text, so `$` never starts mathematics."""
    for label, text in ((axes.set_xlabel, x), (axes.set_ylabel, y), (axes.set_title, title)):
        label(text, parse_math=False, fontsize=10)
    numeric = isinstance(axes.xaxis.get_major_formatter(), ScalarFormatter)  # not dates or words
    for axis in (axes.xaxis, axes.yaxis) if numeric else (axes.yaxis,):
        axis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 5, 10]))
    axes.ticklabel_format(axis="both" if numeric else "y", useOffset=False)
    axes.tick_params(labelsize=8)
    low, high = axes.get_xlim()
    if isinstance(axes.xaxis.get_major_locator(), AutoDateLocator):
        locator = AutoDateLocator(minticks=3, maxticks=ticks + 2, interval_multiples=False)
        axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
    elif high - low < 0.01 * abs(high):  # labels with so many digits would run together
        axes.tick_params("x", labelrotation=20)
    axes.spines[["top", "right"]].set_visible(False)


def _legend(figure: Figure, axes: Any) -> None:
    handles, labels = axes.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=len(labels), frameon=False)
