"""A grid of images."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from dim_zoo.data.checks import as_finite, check_count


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
