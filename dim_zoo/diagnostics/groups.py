"""The posteriors of many groups as a table."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from dim_zoo.diagnostics.draws import interval_tails, labelled


def group_draws(source: Any, n: int, seed: int) -> tuple[dict[str, np.ndarray], pd.DataFrame]:
    """`[G, n]` for each number of each parameter, and the groups' checks."""
    if hasattr(source, "sample_groups"):
        draws, checks = source.sample_groups(n, seed=seed), source.checks
    elif isinstance(source, Mapping) and (checks := getattr(source, "checks", None)) is not None:
        draws = source
    else:
        raise ValueError(
            "This takes a fitted HierarchicalModel, or the result of `sample_posteriors`, but it "
            f"got a {type(source).__name__}."
        )
    if any(np.ndim(values) < 2 or len(values) != len(checks) for values in draws.values()):
        draws = {name: values[None] for name, values in draws.items()}  # of one data set
    return dict(labelled(draws, leading=2)), checks


def group_summary(source: Any, level: float = 0.9, n: int = 2000, seed: int = 0) -> pd.DataFrame:
    """A row for each group and parameter: its mean, standard deviation, median and interval.

    `source` is a fitted `HierarchicalModel`, or the result of `sample_posteriors`. The columns
    `observations` and `flagged` come from its `checks`.
    """
    tails, (draws, checks) = interval_tails(level), group_draws(source, n, seed)
    names = ["mean", "sd", *(f"{100 * tail:g}%" for tail in tails)]
    numbers = [[v.mean(1), v.std(1, ddof=1), *np.quantile(v, tails, 1)] for v in draws.values()]
    index = pd.MultiIndex.from_product(
        [checks.index, draws], names=[checks.index.name or "group", "parameter"]
    )
    table = pd.DataFrame(np.transpose(numbers, (2, 0, 1)).reshape(len(index), -1), index, names)
    own = {
        name: np.repeat(checks[name].to_numpy(), len(draws)) for name in ("observations", "flagged")
    }
    return table.assign(**own)
