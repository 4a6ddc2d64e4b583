"""The data sets of a study, from a list, a dict, or a long DataFrame with a group column."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dim_zoo.data.observations import flat_rows

Reader = Callable[[Any, Any, Any], tuple[np.ndarray, ...]]
"""From one data set, its covariates and its mask to the arrays of `RowShapes.read`."""


@dataclass
class Groups:
    """The rows of all data sets, one set after another. NaN marks a missing value."""

    labels: Any
    x: np.ndarray
    context: np.ndarray | None
    sizes: np.ndarray

    @classmethod
    def read(
        cls, read: Reader, datasets: Any, context: Any = None, mask: Any = None, group: Any = None
    ) -> Groups:
        """`context` and `mask` are lists like `datasets`; see `_split` for a long DataFrame."""
        if group is not None or isinstance(datasets, pd.DataFrame):
            labels, datasets, context, mask = _split(datasets, context, mask, group)
        elif isinstance(datasets, Mapping):
            labels = list(datasets)
            datasets, context, mask = (
                [given[label] for label in labels if label in given]
                if isinstance(given, Mapping)
                else given
                for given in (datasets, context, mask)
            )
        elif isinstance(datasets, Sequence | np.ndarray) and not isinstance(datasets, str):
            labels = range(len(datasets))
        else:
            labels = []
        if not len(labels):
            raise ValueError(
                "`datasets` must be a list or dict of data sets, or a DataFrame with a `group` "
                f"column, but it is {datasets!r:.80}."
            )
        for name, given in (("context", context), ("mask", mask)):
            if given is not None and len(given) != len(labels):
                raise ValueError(
                    f"`{name}` must have an entry for each of the {len(labels):,} data sets, but "
                    f"it has {len(given):,}."
                )
        parts, datasets = [], _in_one_order(datasets, mask)
        for i, label in enumerate(labels):
            own, seen = (None if given is None else given[i] for given in (context, mask))
            try:
                parts.append(_one(read, datasets[i], own, seen))
            except ValueError as error:
                raise ValueError(f"In data set {label}: {error}") from None
        return cls._joined(labels, parts)

    @classmethod
    def single(cls, read: Reader, x: Any, context: Any, mask: Any) -> Groups:
        """One data set."""
        return cls._joined([0], [_one(read, x, context, mask)])

    @classmethod
    def _joined(cls, labels: Any, parts: list[list[np.ndarray]]) -> Groups:
        x, *context = map(np.concatenate, zip(*parts))
        return cls(labels, x, context[0] if context else None, np.array([len(p[0]) for p in parts]))

    @property
    def index(self) -> np.ndarray:
        """Each row's data set."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def __iter__(self) -> Iterator[np.ndarray]:
        """Each data set as flat rows."""
        return iter(np.split(flat_rows(self.x, self.context), np.cumsum(self.sizes)[:-1]))


def _in_one_order(datasets: Any, mask: Any) -> Any:
    """DataFrames with the same headings, in the order of the first one's."""
    frames = [x for x in datasets if isinstance(x, pd.DataFrame)]
    if all(x.columns.equals(frames[0].columns) for x in frames):
        return datasets
    first = frames[0].columns
    if mask is not None or any(sorted(map(str, x)) != sorted(map(str, first)) for x in frames):
        other = next(x.columns for x in frames if not x.columns.equals(first))
        raise ValueError(
            f"All data sets must have the same columns, but one has {list(first)} and another "
            f"{list(other)}. Rename, reorder or drop columns."
        )
    return [x[first] if isinstance(x, pd.DataFrame) else x for x in datasets]


def _one(read: Reader, x: Any, context: Any, mask: Any) -> list[np.ndarray]:
    """Flat arrays, without the rows that are missing whole."""
    if hasattr(x, "__len__") and np.ndim(x) and not len(x):
        raise ValueError("It is empty. Every data set needs at least one observation: drop it.")
    arrays = read(x, context, mask)
    kept = ~np.isnan(arrays[0]).all(1)
    return [array.reshape(len(array), -1)[kept].astype(np.float64) for array in arrays]


def _split(frame: Any, context: Any, mask: Any, group: Any) -> tuple[Any, list, Any, Any]:
    """A long DataFrame by its `group` column, in the order of first rows.

    `context` names the columns of covariates, and `mask` has the shape of the other columns.
    """
    if not isinstance(frame, pd.DataFrame):
        raise ValueError(f"`group` names a column of a DataFrame, but the data are {type(frame)}.")
    group = "group" if group is None else group
    names = [context] if isinstance(context, str) else [] if context is None else list(context)
    if unknown := [name for name in (group, *names) if name not in frame.columns]:
        raise ValueError(
            f"The DataFrame has no column {unknown[0]!r}, only {list(frame.columns)}. Name the one "
            "that tells data sets apart with `group=`, and those of covariates with `context=`."
        )
    codes, labels = pd.factorize(frame[group])
    if (codes < 0).any():
        raise ValueError(
            f"Every row needs a {group!r}, but row {frame.index[codes.argmin()]} has none. Fill it "
            "in, or drop that row."
        )
    rows = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    x = frame.drop(columns=[group, *names])
    contexts = [frame[names].iloc[own] for own in rows] if names else None
    masks = None if mask is None else [np.asarray(mask)[own] for own in rows]
    return pd.Index(labels, name=group), [x.iloc[own] for own in rows], contexts, masks
