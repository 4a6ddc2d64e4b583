"""Observed series over the bands of simulated ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from dim_zoo.data.checks import check_count
from dim_zoo.diagnostics.plots.panels import (
    OBSERVED,
    POSTERIOR,
    add_legend,
    finish,
    new_panels,
)
from dim_zoo.diagnostics.predictive import as_observations, posterior_predictive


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
        figure, panels = new_panels(variables, size=(4.6, 3.0), columns=2)
    else:
        columns = variables * max(4 // variables, 1)
        figure, panels = new_panels(len(labels) * variables, (3.2, 2.2), columns, group=variables)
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
        finish(axes, x=time_label, y=names[k], title=labels[i], ticks=5)
    add_legend(figure, panels[0])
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
