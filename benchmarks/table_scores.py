"""How like unseen real rows a synthetic table is. For both scores, 0.5 is best."""

from __future__ import annotations

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import NearestNeighbors


def _numbers(*tables: pd.DataFrame) -> list[np.ndarray]:
    """One-hot text, and numbers with a gap filled far below their range."""
    whole = pd.get_dummies(pd.concat(tables, ignore_index=True), dummy_na=True).astype(float)
    whole = whole.fillna(whole.min() - 3 * whole.std())
    return np.split(whole.to_numpy(), np.cumsum([len(table) for table in tables])[:-1])


def detection(held_out: pd.DataFrame, synthetic: pd.DataFrame) -> float:
    """The AUC of gradient boosting at telling unseen real rows from as many synthetic ones."""
    real, fake = _numbers(held_out, synthetic[: len(held_out)])
    labels = np.arange(len(real) + len(fake)) >= len(real)
    judge, rows = HistGradientBoostingClassifier(random_state=0), np.vstack([real, fake])
    return float(cross_val_score(judge, rows, labels, cv=3, scoring="roc_auc").mean())


def replay(train: pd.DataFrame, held_out: pd.DataFrame, synthetic: pd.DataFrame) -> float:
    """The share of synthetic rows that are nearer the training rows than as many unseen ones."""
    *real, fake = _numbers(train, held_out[: len(train)], synthetic)
    scale = np.vstack(real).std(0) + 1e-9
    searches = (NearestNeighbors(n_neighbors=1).fit(part / scale) for part in real)
    seen, unseen = (search.kneighbors(fake / scale)[0] for search in searches)
    return float(np.mean(seen < unseen) + np.mean(seen == unseen) / 2)
