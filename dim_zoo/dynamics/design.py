"""How a dynamical system is started, driven and measured, and each series' own part of that."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from dim_zoo.data.checks import as_finite, as_numbers
from dim_zoo.dynamics.measurement import COUNT_LAWS, Law
from dim_zoo.dynamics.schedules import Schedule

Quantity = float | str
"""A known number, or the name of a parameter or a covariate."""

FUNCTION = "<function>"
"""It stands in a design for a user's function, which is never saved."""


@dataclass(frozen=True)
class Design:
    """All of an `ODEModel` but its functions and prior, as it is saved.

    A series' row of context holds its own times if it has them, its covariates, and then for each
    dose and input M times and M values.
    """

    times: list[float] | int
    initial: dict[str, Quantity]
    diffusion: list[Quantity] | str | None
    noise: list[Quantity] | None
    noise_law: str
    trials: int | None
    observe: str | None
    observed: list[str] | str
    incidence: list[str]
    vary: list[str]
    covariates: list[str]
    doses: list[str]
    inputs: list[str]
    positive: bool
    start_time: float | None
    solver: str
    step: float | None
    tolerance: float
    known_density: bool

    @property
    def columns(self) -> list[str]:
        """The names of the measured variables."""
        return names(self.observed)

    @property
    def length(self) -> int:
        return self.times if isinstance(self.times, int) else len(self.times)

    @property
    def width(self) -> int:
        return self.length * len(self.columns)

    def times_of(self, context: np.ndarray | None) -> np.ndarray:
        """`[N or 1, T]`, for these rows of context."""
        if isinstance(self.times, int):
            assert context is not None
            return context[:, : self.times]
        return np.array([self.times])

    def check(self, parameters: Collection[str]) -> None:
        """Refuse settings that contradict each other."""
        if not 1e-7 <= self.tolerance <= 1e-2:
            raise ValueError(
                f"`tolerance` must be from 1e-7 to 0.01, but it is {self.tolerance!r}."
            )
        if self.noise_law == "negative_binomial" and self.noise is None:
            raise ValueError(
                "A negative binomial count has the variance level + (noise · level)², but there is "
                'no `noise`. Give it, or pass noise_law="poisson".'
            )
        if (
            self.incidence
            and not isinstance(self.times, int)
            and self.start_time in (None, self.times[0])
        ):
            raise ValueError(
                "The first incidence is counted from `start_time`, so that must come before the "
                f"first time, {self.times[0]:g}, but it is {self.start_time}."
            )
        taken = [*parameters, *self.covariates, *self.inputs]
        for name in (*taken, *self.own):
            if taken.count(name) > 1 or self.own.count(name) > 1:
                raise ValueError(
                    f"Parameters, covariates, doses and inputs need names of their own, but "
                    f"{name!r} is used twice. Rename one."
                )

    @property
    def law(self) -> Law:
        return Law(self.noise_law, self.trials)

    @property
    def overdispersed(self) -> bool:
        """Whether a log-normal factor comes before a count, whose law then has no closed form."""
        return bool(self.noise) and self.noise_law in ("poisson", "binomial")

    @property
    def has_density(self) -> bool:
        """Whether every measurement has a density that is known, given the state."""
        if self.noise is None:
            return self.noise_law in COUNT_LAWS
        return not self.overdispersed and 0 not in self.noise

    @property
    def own(self) -> list[str]:
        """The names of what each series has of its own."""
        return [
            *["times"] * isinstance(self.times, int),
            *self.covariates,
            *self.doses,
            *self.inputs,
        ]

    def context(self, given: Any) -> np.ndarray:
        """The rows of context `[N, ·]` for named values; see `ODEModel.context`."""
        if not self.own or any(name not in given for name in self.own):
            raise ValueError(
                f"Each series of this model has its own {self.own or 'nothing'}, but it was given "
                f"{list(given)}. Name them in `covariates=`, `doses=` and `inputs=`."
            )
        parts = [self._own_times(given["times"])] if isinstance(self.times, int) else []
        first = parts[0][:, :1] if parts else np.array(self.times)[:1]
        for name in self.covariates:
            parts.append(as_finite(np.atleast_1d(given[name]), name).reshape(-1, 1))
        timed = [_timed(given[name], name, name in self.doses) for name in self.doses + self.inputs]
        most = max((times.shape[1] for times, _ in timed), default=0)
        for i, (times, values) in enumerate(timed):
            pad, is_dose = [(0, 0), (0, most - times.shape[1])], i < len(self.doses)
            parts += [
                np.pad(times, pad, "edge"),
                np.pad(values, pad, "constant" if is_dose else "edge"),
            ]
            if is_dose and self.start_time is not None and times.min() < self.start_time:
                raise ValueError(
                    f"A dose of {self.doses[i]!r} comes at {times.min():g}, before `start_time`, "
                    f"{self.start_time:g}. Start earlier, or leave `start_time` out."
                )
        if len(counts := {len(part) for part in parts} - {1}) > 1:
            raise ValueError(
                f"{self.own} must each have a row for every series, or one for all, but they have "
                f"{sorted(counts)} rows. A schedule that all series share is a row: [[0, 12, 24]]."
            )
        if self.start_time is not None and first.min() < self.start_time:
            raise ValueError(
                f"A time is {first.min():g}, before `start_time`, {self.start_time:g}."
            )
        rows = max(counts, default=1)
        return np.hstack([np.broadcast_to(part, (rows, part.shape[1])) for part in parts])

    def read(self, context: tf.Tensor) -> tuple[dict[str, tf.Tensor], Schedule]:
        """The covariates and the schedule in rows of context."""
        own, timed = self.length * isinstance(self.times, int), self.doses + self.inputs
        left = context.shape[1] - own - len(self.covariates) if context.shape.rank == 2 else -1
        each = left // (2 * len(timed) or 1)
        if left != 2 * len(timed) * each or each < bool(timed):
            raise ValueError(
                f"`context` must hold each series' {self.own}, but it has shape {context.shape}. "
                "Make it with `model.context`."
            )
        times, known, *rest = tf.split(
            context, [own, len(self.covariates), *[each] * 2 * len(timed)], 1
        )
        if not own:
            times = tf.zeros((tf.shape(context)[0], 1)) + np.array(self.times, np.float32)
        pairs = list(zip(rest[::2], rest[1::2]))
        doses = {[*self.initial].index(name): pair for name, pair in zip(self.doses, pairs)}
        start = times[:, 0] - (times[:, 1] - times[:, 0] if self.incidence else 0)
        start = tf.reduce_min([start, *(at[:, 0] for at, _ in doses.values())], 0)
        if self.start_time is not None:
            start = tf.zeros_like(start) + self.start_time
        inputs = dict(zip(self.inputs, pairs[len(doses) :]))
        covariates = {name: known[:, i] for i, name in enumerate(self.covariates)}
        return covariates, Schedule(start, times, doses, inputs)

    def _own_times(self, times: Any) -> np.ndarray:
        times = _padded(times, "times", self.length)
        times = times.reshape(1, -1) if times.shape == (self.length, 1) else times
        filled = np.fmax.accumulate(times, 1)
        if times.shape[1] != self.length or np.any(filled > times) or np.isnan(filled).any():
            raise ValueError(
                f"`times` must have a row of {self.length} increasing times for each series, with "
                f"NaN after the end of a shorter one, but it has shape {times.shape} and starts "
                f"{np.array2string(times[0], threshold=6)}."
            )
        return filled


def names(value: str | Collection[str]) -> list[str]:
    """One name or several, as a list."""
    return [value] if isinstance(value, str) else list(value)


def quantities(values: Any, name: str, size: int, known: Collection[str]) -> list[Quantity]:
    """One quantity or `size` of them, checked against the `known` names."""
    values = [values] * size if np.ndim(values) == 0 else list(values)
    if len(values) != size or not size:
        raise ValueError(
            f"`{name}` must be one quantity, or one for each of {size} variables, "
            f"but it has {len(values)}."
        )
    for value in values:
        if isinstance(value, str):
            if value not in known:
                raise ValueError(f"`{name}` names {value!r}, but the prior has {list(known)}.")
        elif not isinstance(value, int | float | np.number) or not np.isfinite(value):
            raise ValueError(
                f"`{name}` must hold finite numbers or names of parameters, but it has {value!r}. "
                "To infer it, put a distribution in `prior` and give its name here."
            )
    return [str(value) if isinstance(value, str) else float(value) for value in values]


def _padded(rows: Any, name: str, least: int = 1) -> np.ndarray:
    """A number, one for each series, or a list for each, as `[N, M]` filled up with NaN."""
    if isinstance(rows, list | tuple) and rows and all(np.ndim(row) == 1 for row in rows):
        most = max(least, *map(len, rows))
        rows = [[*row, *[np.nan] * (most - len(row))] for row in rows]
    array = as_numbers(np.atleast_1d(rows), name).astype(np.float64)
    return array.reshape(len(array), -1)


def _timed(pair: Any, name: str, is_dose: bool) -> tuple[np.ndarray, np.ndarray]:
    """Times and values `[N, M]` in order. What fills up a short row changes nothing."""
    try:
        if not isinstance(pair, tuple):
            raise ValueError(f"it is {pair!r:.60}")
        times, values = np.broadcast_arrays(*(_padded(part, name) for part in pair))
    except ValueError as error:
        raise ValueError(
            f"{name!r} must be a pair (times, values), each a number, one for each series, or a "
            f"row for each series, but {error}."
        ) from None
    order = np.argsort(times, 1, kind="stable")
    times, values = (np.take_along_axis(a, order, 1) for a in (times, values))
    given = ~np.isnan(times)
    if not np.isfinite(values[given]).all() or not given.any():
        raise ValueError(
            f"{name!r} must have a finite value at each of its times, but it lacks one."
        )
    last = np.take_along_axis(values, given.sum(1, keepdims=True) - 1, 1)
    filler = 0 if is_dose else np.where(given[:, :1], last, 0)
    times = np.nan_to_num(np.fmax.accumulate(times, 1), nan=np.nanmax(times))
    return times, np.where(given, values, filler)
