"""Checks on what users pass in. Each error says what was expected, what arrived and what to do."""

from __future__ import annotations

from collections.abc import Collection
from numbers import Integral
from typing import Any

import numpy as np

MAX_VALUES = 2**31
"""The most numbers that one array, given or asked for, may hold."""


def as_numbers(data: Any, name: str = "x") -> np.ndarray:
    """Turn an array, list, tensor or DataFrame into a real array with at least one row."""
    try:
        array = np.asarray(data)
        if array.dtype.kind in "OUS":
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"`{name}` must be a rectangular array of numbers, but it is not: {error}. "
            "Drop or encode columns of text, and give every row the same length."
        ) from None
    if array.dtype.kind not in "biuf":
        raise ValueError(f"`{name}` must hold real numbers, but it holds {array.dtype}.")
    if array.ndim == 0:
        raise ValueError(
            f"`{name}` must have one row for each observation, but it is {data!r}. "
            "Put a single observation in a list."
        )
    if array.size == 0:
        raise ValueError(
            f"`{name}` has no rows or no columns (shape {array.shape}). "
            "Pass at least one observation."
        )
    check_size(array.size, f"`{name}`")
    return array


def as_finite(data: Any, name: str = "x", advice: str = "Drop or fill in that row.") -> np.ndarray:
    """`as_numbers`, refusing NaN, infinity and masked entries by their row and column."""
    array = as_numbers(data, name)
    good = np.isfinite(array)
    if np.ma.is_masked(data):
        good &= ~data.mask
    check_finite(array, good, data, name, advice)
    return array


def check_finite(array: np.ndarray, good: np.ndarray, data: Any, name: str, advice: str) -> None:
    """Refuse the first entry of `array` that is not `good`, by its place in the user's `data`."""
    if not good.all():
        row, *column = (int(i) for i in np.unravel_index(np.argmin(good), good.shape))
        value = array[(row, *column)]
        label: Any = tuple(column) if len(column) > 1 else (column or [0])[0]
        if hasattr(data, "columns"):
            label = f"{label} ({data.columns[label]!r})"
        found = "NaN" if np.isnan(value) else value if np.isinf(value) else "a masked value"
        raise ValueError(
            f"`{name}` must be finite, but it has {found} at row {row}, column {label} "
            f"({good.size - good.sum():,} such in all). {advice}"
        )


def as_weights(weights: Any, rows: int, name: str = "sample_weight") -> np.ndarray:
    """One finite weight, 0 or more, for each of `rows` rows."""
    array = as_finite(weights, name, "Give that row a weight.").astype(np.float64)
    if array.shape not in ((rows,), (rows, 1)) or array.min() < 0:
        raise ValueError(
            f"`{name}` must hold {rows:,} numbers, none negative, but it has shape {array.shape} "
            f"and a least value of {array.min():.4g}."
        )
    return array.reshape(rows)


def check_size(values: int, what: str) -> None:
    """Refuse an array of more than `MAX_VALUES` numbers before it is made."""
    if values > MAX_VALUES:
        raise ValueError(
            f"{what} may hold at most {MAX_VALUES:,} numbers, but it would hold {values:,}. "
            "Work on it in parts."
        )


def check_count(value: Any, name: str, minimum: int = 1) -> int:
    """Return `value` as an int, if it is a whole number of at least `minimum`."""
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not whole or value < minimum:
        raise ValueError(
            f"`{name}` must be a whole number of at least {minimum}, but it is {value!r}."
        )
    return int(value)


def check_choice(value: str, name: str, choices: Collection[str]) -> str:
    """Return `value`, if it is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"`{name}` must be one of {listed}, but it is {value!r}.")
    return value
