"""Each group's interval, one above another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from dim_zoo.data.checks import check_choice
from dim_zoo.diagnostics.draws import interval_tails
from dim_zoo.diagnostics.groups import group_draws
from dim_zoo.diagnostics.plots.panels import POSTERIOR, REJECTED, add_legend, finish, new_panels

MOST_LABELS = 50
"""More groups than this are not named, and each panel puts them in its own order."""


def plot_forest(
    source: Any, names: str | Sequence[str] | None = None, level: float = 0.9, seed: int = 0
) -> Figure:
    """For each parameter, every group's median, central half and interval. Flagged ones are red.

    `source` is a fitted `HierarchicalModel`, or the result of `sample_posteriors`.
    """
    (low, _, high), (draws, checks) = interval_tails(level), group_draws(source, 1000, seed)
    names = list(draws) if names is None else [names] if isinstance(names, str) else names
    names = [check_choice(name, "names", draws) for name in names]
    count, flagged = len(checks), checks.flagged.to_numpy()
    named = count <= MOST_LABELS
    figure, panels = new_panels(len(names), (2.4, 1.2 + 0.17 * count if named else 5))
    for axes, name in zip(panels, names):
        ends = np.quantile(draws[name], [low, 0.25, 0.5, 0.75, high], 1)
        places = np.arange(count) if named else np.argsort(np.argsort(-ends[2]))
        width = min(200 / count, 1.2)
        for some, colour, label in (
            (~flagged, POSTERIOR, f"median, 50% and {level:.0%}"),
            (flagged, REJECTED, "flagged"),
        ):
            if some.any():
                axes.hlines(places[some], *ends[[0, 4]][:, some], colour, lw=width, alpha=0.6)
                axes.hlines(places[some], *ends[[1, 3]][:, some], colour, lw=2.2 * width)
                axes.plot(ends[2, some], places[some], "o", ms=3.5 * width, c=colour, label=label)
        first = axes.get_subplotspec().is_first_col()
        finish(axes, name, "groups, by their median" if first and not named else "")
        labels = [f"{label!s:.24}" * first for label in checks.index] if named else []
        axes.set_yticks(range(len(labels)), labels, parse_math=False)
        axes.set_ylim(count - 0.3, -0.7)
    add_legend(figure, panels[0])
    return figure
