"""Pictures of what a VAE or a GAN has learned. Each returns its Matplotlib figure."""

from __future__ import annotations

import contextlib
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from dim_zoo.data.checks import as_finite, as_numbers, check_count
from dim_zoo.data.schema import Schema
from dim_zoo.diagnostics.plots.images import plot_images
from dim_zoo.diagnostics.plots.pairs import plot_pairs
from dim_zoo.diagnostics.plots.panels import OBSERVED, POSTERIOR, REFERENCE

MOST_COLUMNS, TABLE_ROWS = 25, 2000


def plot_samples(model: Any, x: Any = None, n: int | None = None, seed: int = 0) -> Figure:
    """A grid of `n` sampled images, or a table's margins and pairs; beside the data `x`."""
    images = _is_image(model.sample(1, seed=seed))
    drawn = model.sample((32 if images else TABLE_ROWS) if n is None else n, seed=seed)
    return plot_rows(drawn, x)


def plot_rows(drawn: Any, x: Any = None) -> Figure:
    """The picture of `plot_samples`, for rows that have been drawn."""
    if not _is_image(drawn):
        tables = _tables(drawn) if x is None else _tables(x, drawn)
        figure = plot_pairs(tables[-1], reference=None if x is None else tables[0])
        for legend in figure.legends:
            for text in legend.get_texts():
                text.set_text("data" if text.get_text() == "reference" else "samples")
        return figure
    if x is None:
        return plot_images(drawn)
    data = np.resize(as_finite(x)[:8], (8, *drawn.shape[1:]))
    labels = ["data", *["samples"] * -(-len(drawn) // 8)]
    return plot_images(np.concatenate([_unit(data), _unit(drawn)]), labels=labels)


def plot_reconstructions(model: Any, x: Any, n: int | None = None) -> Figure:
    """The first `n` images above their reconstructions, or each column against its own."""
    rows = x if isinstance(x, pd.DataFrame) else as_numbers(x)
    count = (8 if _is_image(rows) else TABLE_ROWS) if n is None else check_count(n, "n")
    rows, rebuilt = rows[:count], model.reconstruct(x[:count])
    if _is_image(rows):
        return plot_images(np.concatenate([rows, rebuilt]), len(rows), ["data", "rebuilt"])
    data, rebuilt = _tables(rows, rebuilt)
    figure, axes = _columns(data.columns)
    for name, axis in zip(data, axes):
        axis.plot(data[name], rebuilt[name], ".", color=POSTERIOR, markersize=2)
        axis.plot(*[[data[name].min(), data[name].max()]] * 2, color=OBSERVED, linewidth=0.7)
        axis.locator_params(nbins=3)
    figure.supxlabel("data")
    figure.supylabel("rebuilt")
    return figure


def plot_interpolations(
    model: Any, x: Any = None, n: int = 4, steps: int = 8, seed: int = 0
) -> Figure:
    """`n` straight paths in latent space: between pairs of rows of `x`, or of prior draws."""
    n, steps = check_count(n, "n"), check_count(steps, "steps", minimum=2)
    if x is None:
        first, last = np.split(model.sample_codes(2 * n, seed=seed), 2)
        rows = model.decode(np.concatenate(np.linspace(first, last, steps, axis=1)))
    else:
        ends = x[: 2 * n]
        rows = model.interpolate(ends[:-1:2], ends[1::2], steps)
        rows = rows if isinstance(rows, pd.DataFrame) else np.concatenate(rows)
    if _is_image(rows):
        return plot_images(rows, steps)
    table = _tables(rows if x is None else x, rows)[1]
    figure, axes = _columns(table.columns)
    for name, axis in zip(table, axes):
        paths = table[name].to_numpy().reshape(-1, steps).T
        axis.plot(np.linspace(0, 1, steps), paths, ".-", color=REFERENCE)
    figure.supxlabel("share of the way")
    return figure


def _is_image(rows: np.ndarray) -> bool:
    return rows.ndim == 3 or (rows.ndim == 4 and rows.shape[-1] in (1, 3, 4))


def _unit(images: np.ndarray) -> np.ndarray:
    return (images - float(images.min())) / (float(images.max()) - float(images.min()) or 1)


def _tables(*parts: Any) -> list[pd.DataFrame]:
    """Tables as numbers, named as the first that has names. A gap lies below its column's range."""
    frames = [
        part if isinstance(part, pd.DataFrame) else pd.DataFrame(np.reshape(part, (len(part), -1)))
        for part in parts
    ]
    named = [part.columns for part in parts if isinstance(part, pd.DataFrame)]
    names = list(map(str, named[0])) if named else [f"x[{i}]" for i in range(frames[0].shape[1])]
    whole = pd.concat([frame.set_axis(names, axis=1).iloc[:, :MOST_COLUMNS] for frame in frames])
    whole = whole.dropna(axis=1, how="all")
    for name in whole.columns[whole.dtypes == np.dtype(object)]:  # truth values beside chances
        with contextlib.suppress(TypeError, ValueError):
            whole[name] = whole[name].astype(float)
    numbers = pd.DataFrame(Schema.describe(whole).numbers(whole), columns=whole.columns)
    numbers = numbers.fillna(numbers.min() - (numbers.max() - numbers.min()) / 4)
    ends = np.cumsum([len(frame) for frame in frames])
    return [numbers[end - len(frame) : end] for frame, end in zip(frames, ends)]


def _columns(names: Any) -> tuple[Figure, list[Any]]:
    across = min(len(names), 5)
    down = -(-len(names) // across)
    figure = plt.figure(figsize=(2.4 * across + 0.5, 2.3 * down + 0.4), layout="constrained")
    return figure, [figure.add_subplot(down, across, i + 1, title=n) for i, n in enumerate(names)]
