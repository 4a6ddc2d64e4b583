"""The classifier two-sample test."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from dim_zoo.data.checks import as_finite
from dim_zoo.diagnostics.draws import draws_table


def c2st(reference: Any, draws: Any, seed: int = 1) -> float:
    """A classifier's accuracy at telling two sets apart: 0.5 if they agree, 1 if they are disjoint.

    Each set is an array `[n, d]`, a DataFrame or a dict like `sample_posterior`'s; names are
    matched when both have them. The settings are those of Lueckmann et al. (2021), whose figures
    use 10,000 draws a side. Repeated draws inflate the result.
    """
    from sklearn.model_selection import KFold, cross_val_score  # slow to import
    from sklearn.neural_network import MLPClassifier

    reference, draws = (draws_table(s) if isinstance(s, Mapping) else s for s in (reference, draws))
    if isinstance(reference, pd.DataFrame) and isinstance(draws, pd.DataFrame):
        if set(reference) != set(draws):
            raise ValueError(f"`reference` has {list(reference)}, but `draws` has {list(draws)}.")
        draws = draws[reference.columns]
    reference, draws = as_finite(reference, "reference"), as_finite(draws, "draws")
    n = min(len(reference), len(draws))
    reference, draws = (s.reshape(len(s), -1).astype(np.float64) for s in (reference, draws))
    if reference.shape[1] != draws.shape[1] or n < 10:
        raise ValueError(
            "Both sets must have the same columns and at least 10 rows, but their shapes are "
            f"{reference.shape} and {draws.shape}."
        )
    spread = reference.std(0)
    pooled = np.vstack([reference[:n], draws[:n]]) - reference.mean(0)
    pooled /= np.where(spread > 0, spread, 1)
    width = 10 * pooled.shape[1]
    classifier = MLPClassifier((width, width), max_iter=10_000, random_state=seed)
    folds = KFold(5, shuffle=True, random_state=seed)
    return float(cross_val_score(classifier, pooled, np.arange(2 * n) >= n, cv=folds).mean())
