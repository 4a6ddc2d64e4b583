"""A table of reactions, such as `{"S + I -> 2 I": "contact"}`, read and turned into rates."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from dim_zoo.dynamics.equations import Params, State, call

Rate = Sequence[float | str] | Callable
"""The factors of a constant of mass action, or a function that gives the whole rate."""
_TERM = re.compile(r"\s*(\d*)\s*\*?\s*([^\W\d]\w*)\s*")


@dataclass(frozen=True)
class Reactions:
    """What each reaction `needs [R, D]` of each species, and the `changes` that it makes."""

    table: Mapping[str, Rate]
    species: Sequence[str]
    needs: np.ndarray
    changes: np.ndarray

    @classmethod
    def read(cls, table: Mapping[str, Rate], species: Sequence[str]) -> Reactions:
        before, after = np.array([_sides(text, list(species)) for text in table]).swapaxes(0, 1)
        return cls(table, species, before, after - before)

    def rates(self, t: tf.Tensor, counts: State, params: Params, guarded: bool = True) -> tf.Tensor:
        """Events in a unit of time, `[R, B]`. If `guarded`, none that lack a reactant."""
        rates, zeros = [], tf.zeros_like(counts[0])
        for (text, rate), needs in zip(self.table.items(), self.needs):
            if callable(rate):
                single = [tf.cast(a, tf.float32) for a in (t, *counts)]
                value = call(rate, single[0], tuple(single[1:]), _single(params), "rate")
                if isinstance(value, Sequence) or len(np.shape(value)) > 1:
                    raise ValueError(
                        f"The rate of {text!r} must give one tensor [B], but it gave {value!r:.80}."
                    )
                value = tf.cast(value, tf.float64) + zeros
                for count, need in zip(counts, needs * guarded):
                    value = tf.where(count < need, zeros, value) if need else value
            else:
                factors = [params[f] if isinstance(f, str) else np.float64(f) for f in rate]
                ways = [
                    tf.nn.relu(c - k) / (k + 1) for c, n in zip(counts, needs) for k in range(n)
                ]
                value = math.prod([*(tf.cast(f, tf.float64) for f in factors), *ways]) + zeros
            rates.append(value)
        return tf.stack(rates)

    def refuse_negative_counts(self, t: tf.Tensor, params: Params) -> None:
        """Refuse a rate that is positive when a reactant has run out, or that is negative."""
        zeros = tf.zeros_like(t, tf.float64)
        for level in (1, 20, 1000):
            plenty = np.maximum(self.needs.max(0), level)
            rates = self.rates(t, tuple(zeros + n for n in plenty), params).numpy()
            if level == 1 and (rates < 0).any():
                raise ValueError(
                    f"The rate of {list(self.table)[rates.min(1).argmin()]!r} can be negative. "
                    "Give its parameters priors on positive values."
                )
            for r, j in np.argwhere(self.changes < 0):
                short = np.where(np.arange(len(plenty)) == j, -self.changes[r, j] - 1, plenty)
                if np.any(self.rates(t, tuple(zeros + n for n in short), params, False)[r] > 0):
                    raise ValueError(
                        f"{list(self.table)[r]!r} would take {self.species[j]!r} below zero: its "
                        f"rate is positive when that count is {short[j]}. Multiply the rate by the "
                        "count, or give a constant of mass action in place of a function."
                    )


def _single(params: Params) -> dict[str, Any]:
    return {name: tf.cast(value, tf.float32) for name, value in params.items()}


def _sides(text: Any, species: list[str]) -> np.ndarray:
    """`[2, D]`: how many of each species go in and come out."""
    sides, counts = re.split("->|→", str(text)), np.zeros((2, len(species)), int)
    terms = [
        (side, _TERM.fullmatch(term))
        for side, part in enumerate(sides)
        if part.strip() not in ("", "0", "∅")
        for term in part.split("+")
    ]
    if len(sides) != 2 or not terms or not all(match for _, match in terms):
        raise ValueError(
            f'A reaction is written like "A + 2 B -> C" or "A -> 0", but one is {text!r}.'
        )
    for side, match in terms:
        assert match
        if match[2] not in species:
            raise ValueError(
                f"{text!r} names {match[2]!r}, but `initial` has {species}. Give it a count there."
            )
        counts[side, species.index(match[2])] += int(match[1] or 1)
    return counts
