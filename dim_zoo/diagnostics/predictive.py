"""Posterior predictive draws and checks."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from dim_zoo.data.checks import as_finite, check_count, check_size
from dim_zoo.data.observations import with_mask

Statistic = Callable[[np.ndarray], Any]
_MOST_VARIABLES = 6  # a longer last axis is taken to be time or pixels, and is pooled


@dataclasses.dataclass(frozen=True)
class PredictiveCheck:
    """Statistics of the data, and of data sets simulated from the posterior (a row to each)."""

    observed: pd.Series
    replicated: pd.DataFrame

    @property
    def table(self) -> pd.DataFrame:
        """Each statistic beside its predictive quantiles, with a two-sided p-value."""
        replicated = self.replicated
        rarer = np.minimum(replicated.ge(self.observed).sum(), replicated.le(self.observed).sum())
        return pd.DataFrame(
            {
                "observed": self.observed,
                **{f"{q:.0%}": replicated.quantile(q) for q in (0.05, 0.5, 0.95)},
                "p_value": (2 * (rarer + 1) / (replicated.count() + 1)).clip(upper=1),
            }
        )

    def __repr__(self) -> str:
        return repr(self.table)


def posterior_predictive(model: Any, n: int = 1000, context: Any = None, seed: int = 0) -> Any:
    """One new observation for each of `n` posterior draws, `[n, ...]`.

    With `context` `[N, ...]`, one for each of its rows too: `[n, N, ...]`.
    """
    params = model.sample_posterior(n, seed=seed)
    if context is None:
        return replicate(model, params, 1, None, seed)[:, 0]
    context = as_finite(context, "context")
    return replicate(model, params, len(context), context, seed)


def predictive_check(
    model: Any,
    x: Any,
    statistics: Mapping[str, Statistic] | None = None,
    context: Any = None,
    mask: Any = None,
    replicates: int = 200,
    max_rows: int = 2000,
    seed: int = 0,
) -> PredictiveCheck:
    """Compare statistics of `x` with those of `replicates` data sets from the posterior.

    Args:
        statistics: functions from a data set `[N, ...]`, with NaN for what is missing or failed,
            to a number. By default each variable's mean, standard deviation and extremes, and
            for series the mean absolute change from one time to the next.
        max_rows: larger data are checked on a random part of this many rows.
    """
    x, context = as_observations(model, x, context, mask)
    if len(x) > check_count(max_rows, "max_rows"):
        part = np.random.default_rng(seed).choice(len(x), max_rows, replace=False)
        x, context = x[part], None if context is None else context[part]
    params = model.sample_posterior(check_count(replicates, "replicates"), seed=seed)
    copies = np.where(np.isnan(x), np.nan, replicate(model, params, len(x), context, seed))
    statistics = statistics or _default_statistics(x)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # copies that failed
        rows = [{name: float(f(data)) for name, f in statistics.items()} for data in (x, *copies)]
    return PredictiveCheck(pd.Series(rows[0]), pd.DataFrame(rows[1:]))


def replicate(
    model: Any, params: Mapping[str, np.ndarray], rows: int, context: np.ndarray | None, seed: int
) -> np.ndarray:
    """A data set of `rows` observations for each draw in `params`: `[draws, rows, ...]`."""
    draws = len(next(iter(params.values())))
    check_size(draws * rows, "The simulated data sets")
    repeated = {name: np.repeat(values, rows, axis=0) for name, values in params.items()}
    if context is not None:
        context = np.concatenate([context] * draws)
    x = np.asarray(model.run_simulator(repeated, context=context, seed=seed), np.float64)
    return np.where(np.isfinite(x), x, np.nan).reshape(draws, rows, *x.shape[1:])


def as_observations(
    model: Any, x: Any, context: Any = None, mask: Any = None
) -> tuple[np.ndarray, np.ndarray | None]:
    """`x` as `[N, ...]` in the simulator's shape with NaN where masked, and `context`."""
    model.require_fitted()
    rows, *covariates = model.shapes.read(with_mask(x, mask), context)
    x = rows.reshape(-1, *model.shapes.x).astype(np.float64)
    return x, covariates[0] if covariates else None


def _default_statistics(x: np.ndarray) -> dict[str, Statistic]:
    whole: dict[str, Statistic] = {
        "mean": np.nanmean,
        "sd": np.nanstd,
        "min": np.nanmin,
        "max": np.nanmax,
    }
    if x.ndim > 2 and x.shape[1] > 1:
        whole["change"] = lambda data: np.nanmean(np.abs(np.diff(data, axis=1)))
    if x.ndim == 1 or not 1 < x.shape[-1] <= _MOST_VARIABLES:
        return whole

    def of_variable(statistic: Statistic, k: int) -> Statistic:
        return lambda data: statistic(data[..., k])

    return {
        f"{name}[{k}]": of_variable(statistic, k)
        for k in range(x.shape[-1])
        for name, statistic in whole.items()
    }
