"""A simulator model's data: observations, their covariates and their mask, as flat rows."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from dim_zoo.data.checks import as_finite, as_numbers

MAX_ROW_VALUES, MAX_SERIES_VALUES = 20_000, 1_000_000
LONG_SERIES, SERIES_VARIABLES, SERIES_COVARIATES = 200, 12, 32
"""A long series has at least so many steps, and at most so many variables and covariates."""


def with_mask(x: Any, mask: Any) -> Any:
    """`x` as a masked array that hides what `mask` does not mark as observed."""
    if mask is None:
        return x
    x, observed = as_numbers(x), as_numbers(mask, "mask")
    if observed.shape != x.shape or not np.isin(observed, (0, 1)).all():
        raise ValueError(
            f"`mask` must be a boolean array of the data's shape {x.shape}, True where a value "
            f"was observed, but it is {observed.dtype} of shape {observed.shape}."
        )
    if not observed.any():
        raise ValueError("`mask` marks no value as observed. Set it True where there are data.")
    return np.ma.masked_array(x, observed == 0)


def as_observed(x: Any) -> np.ndarray:
    """Checked observations, with NaN where they are masked."""
    advice = "Drop that row, or mark missing values with `mask=`."
    if not np.ma.is_masked(x):
        return as_finite(x, "x", advice)
    values = as_finite(x.filled(0), "x", advice)
    return np.where(x.mask, np.nan, values)


@dataclass(frozen=True)
class RowShapes:
    """The shape of one observation and of its covariates (None without any)."""

    x: tuple[int, ...]
    context: tuple[int, ...] | None

    def __post_init__(self) -> None:
        object.__setattr__(self, "x", tuple(self.x))
        object.__setattr__(self, "context", None if self.context is None else tuple(self.context))
        if not (self.is_long_series and self.x_size <= MAX_SERIES_VALUES):
            self.require_short()

    def require_short(self, cause: str = "") -> None:
        """Refuse rows that only the series head could take; `cause` says why it cannot."""
        if not self.x_size or self.size > MAX_ROW_VALUES:
            raise ValueError(
                f"One observation and its covariates must hold from 1 to {MAX_ROW_VALUES:,} "
                f"numbers, but they hold {self.size:,}. A series of up to {SERIES_VARIABLES} "
                f"variables may hold {MAX_SERIES_VALUES:,}. {cause}Thin or summarise them."
            )

    @property
    def is_series(self) -> bool:
        """Whether a row can be read as `[T]` or `[T, K]`, with few covariates at each step."""
        shaped = 0 < len(self.x) < 3 and 0 < self.variables <= SERIES_VARIABLES and self.x[0] > 1
        return shaped and self.covariates <= SERIES_COVARIATES

    @property
    def is_long_series(self) -> bool:
        return self.is_series and self.x[0] >= LONG_SERIES

    @property
    def variables(self) -> int:
        return math.prod(self.x[1:])

    @property
    def has_timed_covariates(self) -> bool:
        return self.context is not None and self.context[:1] == self.x[:1]

    @property
    def covariates(self) -> int:
        """How many each step of a series has."""
        return self.context_size // (self.x[0] if self.has_timed_covariates else 1)

    def as_series(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Flat rows as values `[N, T, K]` and covariates `[N, T, C]`."""
        context, x = np.split(rows, [self.context_size], 1)
        each = (len(rows), self.x[0] if self.has_timed_covariates else 1, self.covariates)
        context = np.broadcast_to(context.reshape(each), (len(rows), self.x[0], self.covariates))
        return x.reshape(len(rows), self.x[0], self.variables), context

    def read_series(self, x: Any, context: Any, ahead: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """The same for a user's series of any length, whose covariates go on `ahead` of them."""
        values = as_observed(x)
        bare = self.variables == 1 and (values.ndim == 1 or values.shape[-1] != 1)
        axes = (values[..., None] if bare else values).shape
        if not 1 < len(axes) < 4 or axes[-1] != self.variables:
            raise ValueError(
                f"`x` must be a series [T{f', {self.variables}' * (self.variables > 1)}] or "
                f"several, but it has shape {values.shape}."
            )
        count, steps = math.prod(axes[:-2]), axes[-2]
        timed = self.has_timed_covariates
        if steps * self.variables > MAX_SERIES_VALUES:
            RowShapes(axes[-2:], None)
        wanted = (count, steps + ahead if timed else 1, self.covariates)
        given = np.zeros(0) if context is None else as_finite(np.atleast_1d(context), "context")
        if given.size != math.prod(wanted) or (timed and wanted[1] not in given.shape):
            each = f"of {wanted[1]:,} steps" if timed else "series"
            raise ValueError(
                f"`context` must hold {self.covariates} covariates for each {each}, but it has "
                f"shape {given.shape}."
            )
        context = np.broadcast_to(given.reshape(wanted), (count, steps + ahead, self.covariates))
        return values.reshape(count, steps, self.variables), context

    @property
    def x_size(self) -> int:
        return math.prod(self.x)

    @property
    def context_size(self) -> int:
        return 0 if self.context is None else math.prod(self.context)

    @property
    def size(self) -> int:
        return self.context_size + self.x_size

    @property
    def kinds(self) -> np.ndarray:
        """For each flat column, the quantity that it measures: a series keeps it over time."""
        channels = self.x[-1] if len(self.x) > 1 else self.x_size
        x = self.context_size + np.arange(self.x_size) % channels
        return np.concatenate([np.arange(self.context_size), x])

    def read(self, x: Any, context: Any) -> tuple[np.ndarray, ...]:
        """`(x [N, x_size],)`, or with covariates `(x, context [N, ...])`."""
        x = _as_rows(as_observed(x), self.x, "x", "the simulator returns")
        x = x.reshape(len(x), -1)
        if (context is None) != (self.context is None):
            wanted = "no covariates" if self.context is None else "covariates too (`context`)"
            raise ValueError(f"This model was fitted with {wanted}, so pass {wanted}.")
        if self.context is None:
            return (x,)
        context = _as_rows(as_finite(context, "context"), self.context, "context", "fitting had")
        if len(context) != len(x):
            raise ValueError(
                f"`context` must have a row for each of the {len(x)} observations, but it has "
                f"{len(context)}. The order is `fit(context, x)`."
            )
        return x, context


def flat_rows(x: np.ndarray, context: np.ndarray | None = None) -> np.ndarray:
    """`[B, context_size + x_size]`: covariates first, so that x is predicted from them."""
    x = x.reshape(len(x), -1)
    return x if context is None else np.hstack([context.reshape(len(x), context[:1].size), x])


def checksum(x: np.ndarray) -> int:
    """A number that tells data sets apart, whatever the order of their rows or their float type."""
    total = np.zeros(2, np.uint64)
    for block in np.array_split(x, 1 + x.size // 2**20):
        bits = (np.nan_to_num(block.astype(np.float32), nan=-7e33) + 0).view(np.uint32)
        total += bits.sum(dtype=np.uint64), np.square(bits, dtype=np.uint64).sum()
    return int(total[0] ^ total[1])


def repeats_values(x: np.ndarray) -> bool:
    """Whether these few rows show a column of whole numbers, or one with a point mass."""
    ordered = np.sort(x.reshape(len(x), -1).astype(np.float64), 0)
    same = np.diff(ordered, axis=0) == 0
    whole = np.all((ordered == ordered.round()) | np.isnan(ordered), 0)
    binary = np.all((ordered == 0) | (ordered == 1), 0)
    return bool(np.any(binary | (whole | same.any(0)) & ~same.all(0)))


def _as_rows(array: np.ndarray, shape: tuple[int, ...], name: str, source: str) -> np.ndarray:
    def squeezed(sizes: tuple[int, ...]) -> list[int]:
        return [size for size in sizes if size != 1]

    if squeezed(shape) not in (squeezed(array.shape[1:]), squeezed(array.shape)):
        raise ValueError(
            f"`{name}` has shape {array.shape}, so its rows have shape {array.shape[1:]}, but "
            f"{source} rows of shape {shape}. Pass [N, ...] with one row for each independent "
            "observation."
        )
    return array.reshape(-1, *shape)
