"""A table's columns as the VAE and the GAN see them: intervals of scores, and sets of levels.

A row is `Evidence` about its fields. Each number lies in an interval of normal scores, which is
as wide as its precision or its point mass makes it. Each choice has one of a set of levels, which
has one member unless the row has a gap there. The maps work on tensors, and can be exported.
"""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from dim_zoo.data.fields import Fields
from dim_zoo.data.marginals import Marginal
from dim_zoo.data.schema import Schema
from dim_zoo.layers.units import RowUnits

MOST_KNOTS, LEAST_KNOTS, ALL_KNOTS = 512, 32, 2**19
FIT_ROWS = 200_000
"""A column's map is fitted to about this many evenly spaced rows, and to its extremes."""
BLOCK_VALUES = 2**20


class Evidence(NamedTuple):
    """Intervals `[B, numbers]`, of width 0 where unknown, and `allowed` levels `[B, levels]`."""

    start: Any
    width: Any
    allowed: Any


class TableUnits(RowUnits):
    """The saved `Marginal` of each number, and the share of the rows that each level has."""

    image = False

    def __init__(self, shape: list[int], schema: Schema, fields: dict[str, Any]) -> None:
        super().__init__()
        self.schema, self.fields = schema, Fields(shape, **fields)
        self.size, numbers = self.fields.size, len(self.fields.numeric)
        self.knots = int(np.clip(ALL_KNOTS // max(numbers, 1), LEAST_KNOTS, MOST_KNOTS))
        self.values, self.scores = (self.fact(n, numbers, self.knots) for n in ("values", "scores"))
        self.low, self.high = self.fact("low", numbers), self.fact("high", numbers)
        self.step, self.decimal = self.fact("step", numbers), self.fact("decimal", numbers)
        self.closed = self.fact("closed", numbers)
        self.share = self.fact("share", len(self.fields.choice))
        self.sides = self.add_sides()
        self.built = True

    def adapt(self, x: np.ndarray) -> None:
        """Describe the rows `x`, which have NaN in their gaps."""
        self.set_sides(x)
        x, marginals = x.reshape(len(x), -1), []
        for place in self.fields.numeric:
            seen = x[~np.isnan(x[:, place]), place]
            if len(seen) > FIT_ROWS:
                seen = np.sort(seen)[np.linspace(0, len(seen) - 1, FIT_ROWS).astype(int)]
            marginals.append(Marginal.fit(seen, self.knots))
        for field in dataclasses.fields(Marginal):
            variable = getattr(self, field.name)
            facts = np.array([getattr(marginal, field.name) for marginal in marginals], float)
            variable.assign(facts.reshape(variable.shape))
        allowed, choice = self.read(x).allowed, self.fields.choice
        counts = (allowed & (self.each_level(self.totals(1.0 * allowed)).numpy() == 1)).sum(0)
        self.share.assign(counts / np.bincount(choice, counts)[choice])

    def flatten(self, data: Any, bare_gaps: bool = False) -> np.ndarray:
        """Check the user's rows, and return them as `[N, size]` with NaN in their gaps."""
        x = self.schema.numbers(data, bare_gaps or len(self.fields.gaps) > 0)
        self.check_shape(x)
        self.check_indicators(x := x.reshape(len(x), -1))
        return x

    def check_indicators(self, x: np.ndarray) -> None:
        """Refuse flat rows that are at odds with a group of 0/1 columns."""
        for group in self.fields.groups:
            flags = np.nan_to_num(x[:, group])
            if (wrong := ~np.isin(flags, (0, 1)).all(1) | (flags.sum(1) > 1)).any():
                held = "only 0 and 1" + ", and never two 1s in a row," * (len(group) > 1)
                raise ValueError(
                    f"The columns {[self.names[i] for i in group[:20]]} held {held} in `fit`, "
                    f"but row {wrong.argmax()} has {x[wrong.argmax(), group][:20].tolist()} "
                    "there. Correct that row, or fit a new model on data with it."
                )

    @property
    def names(self) -> list[Any]:
        """The headings of the columns, or in an array their numbers."""
        return self.schema.headings.tolist() or list(range(self.size))

    def as_tensor(self, data: Any) -> tf.Tensor:
        self.spec()
        return tf.constant(self.flatten(data).reshape(np.shape(data)), tf.float64)

    def spec(self) -> tf.TensorSpec:
        if others := self.schema.not_numbers:
            raise ValueError(
                f"`model(x)` and `export` work on numbers, but the columns {others[:20]} "
                "hold text or dates. Call `predict` or `sample`, or fit a model to numbers."
            )
        return super().spec()

    def extend(self, x: Any, gaps_count: bool = True) -> tf.Tensor:
        """Flat rows with their flags of gaps, which are unknown unless `gaps_count`."""
        flags = tf.cast(tf.math.is_nan(tf.gather(x, self.fields.gaps, axis=1)), tf.float64)
        return tf.concat([x, flags if gaps_count else np.nan * flags], 1)

    def read(self, x: np.ndarray, gaps_count: bool = True) -> Evidence:
        """The `evidence` of flat rows, as arrays."""
        size = max(1, BLOCK_VALUES // (self.size + len(self.fields.choice)))
        blocks = (self.extend(x[i : i + size], gaps_count) for i in range(0, len(x), size))
        return Evidence(*map(np.concatenate, zip(*map(self.evidence, blocks))))

    def evidence(self, extended: tf.Tensor) -> Evidence:
        """What extended rows say about each field."""
        fields = self.fields
        seen, lower, upper = self._cells(extended)
        start, end = (_interpolate(x, self.values.value, self.scores.value) for x in (lower, upper))
        width = tf.where(seen, tf.clip_by_value(end - start, 1e-20, 1e20), 0.0)
        start = tf.where(seen, tf.clip_by_value(start, -1e20, 1e20), 0.0)
        source = tf.gather(extended, fields.column, axis=1)
        holds = (source == fields.value) & ~fields.default
        unsettled = self.each_level(self.totals(tf.cast(holds, tf.float32))) == 0
        allowed = holds | (unsettled & (tf.math.is_nan(source) | fields.default))
        return Evidence(tf.cast(start, tf.float32), tf.cast(width, tf.float32), allowed)

    def _cells(self, x: Any) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Which numbers are known, and the ends of the stretch that rounds to each."""
        x = tf.gather(x, self.fields.numeric, axis=1)
        seen = ~tf.math.is_nan(x)
        x, span = (
            tf.where(seen, x, self.low.value),
            self.values.value[:, 1] - self.values.value[:, 0],
        )
        # A value that has been through float32 must still find its point mass.
        half = tf.maximum(tf.minimum(2e-7 * tf.abs(x), 1e-6 * span), 1e-15 * tf.abs(x))
        half = tf.maximum(tf.where(x == 0, 1e-30 * span, half), self.step.value / 2)
        return seen, x - half, x + half

    def log_cell_sizes(self, x: np.ndarray) -> np.ndarray:
        """For each flat row, what to take from the log chance of its cells to have a density.

        Whole numbers, the values of a closed column and the point masses of a column that is not
        rounded keep their chances.
        """
        seen, lower, upper = self._cells(x)
        first, last = (_search(self.values.value, end).numpy() for end in (lower, upper))
        step, decimal = self.step.numpy(), self.decimal.numpy()
        counted = (decimal == 1) | (self.closed.numpy() > 0) | ((step == 0) & (last - first > 1))
        return np.where(seen & ~counted, np.log(upper - lower), 0).sum(1)

    def numbers(self, scores: Any, rounded: bool = True) -> tf.Tensor:
        """The value at each score, within the range of the data and, if `rounded`, like them."""
        nearest = self.closed.value > 0 if rounded else None
        x = _interpolate(tf.cast(scores, tf.float64), self.scores.value, self.values.value, nearest)
        x = tf.minimum(tf.maximum(x, self.low.value), self.high.value)
        return self.round(x) if rounded else x

    def round(self, x: Any) -> tf.Tensor:
        """Numbers `[B, numbers]` at the precision of the data."""
        low, step, decimal = self.low.value, self.step.value, self.decimal.value
        nearest = low + step * tf.round(tf.math.divide_no_nan(x - low, step))
        return tf.where(step > 0, tf.math.divide_no_nan(tf.round(nearest * decimal), decimal), x)

    def constrain(self, x: Any, rounded: bool) -> tf.Tensor:
        """Flat rows as they are, since `numbers` has kept them within the data's support."""
        return tf.cast(x, tf.float64)

    def join(self, numbers: Any, chances: Any, gaps: bool = False) -> tf.Tensor:
        """Flat rows from their numbers and the chance of each level; with `gaps` where flagged."""
        fields = self.fields
        parts = tf.concat([numbers, tf.cast(chances, numbers.dtype) * fields.value], 1)
        places = np.r_[fields.numeric, fields.column]
        rows = tf.math.unsorted_segment_sum(tf.transpose(parts), places, fields.extended)
        rows, flags = tf.split(rows, [fields.size, len(fields.gaps)])
        if gaps:
            flagged = tf.math.unsorted_segment_sum(flags, fields.gaps, fields.size) > 0
            rows = tf.where(flagged, tf.constant(np.nan, rows.dtype), rows)
        return tf.transpose(rows)

    def totals(self, levels: Any) -> tf.Tensor:
        """The sum over the levels of each choice, `[..., levels]` to `[..., choices]`."""
        count = len(self.fields.counts)
        sums = tf.math.unsorted_segment_sum(tf.transpose(levels), self.fields.choice, count)
        return tf.transpose(sums)

    def each_level(self, choices: Any) -> tf.Tensor:
        """Each choice's value at all of its levels, `[..., choices]` to `[..., levels]`."""
        return tf.gather(choices, self.fields.choice, axis=-1)

    def best(self, merits: tf.Tensor) -> tf.Tensor:
        """For `[B, levels]`, 1 at the level of greatest merit in each choice, and 0 elsewhere."""
        choice, count = self.fields.choice, len(self.fields.counts)

        def is_top(x: tf.Tensor) -> tf.Tensor:
            return x == tf.gather(tf.math.unsorted_segment_max(x, choice, count), choice)

        places = tf.where(is_top(tf.transpose(merits)), np.arange(len(choice))[:, None], -1)
        return tf.transpose(tf.cast(is_top(places), merits.dtype))


def _search(knots: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    return tf.transpose(tf.searchsorted(knots, tf.transpose(x), "right"))


def _interpolate(x: tf.Tensor, xs: tf.Tensor, ys: tf.Tensor, nearest: Any = None) -> tf.Tensor:
    """`np.interp` of each column of `x` by a row of knots, going on straight beyond them."""
    count, knots = xs.shape
    place = tf.clip_by_value(_search(xs, x), 1, knots - 1) + knots * tf.range(count)
    x0, x1, y0, y1 = (
        tf.gather(tf.reshape(part, [-1]), place - back) for part in (xs, ys) for back in (1, 0)
    )
    share = (x - x0) / (x1 - x0)
    if nearest is not None:
        return tf.where(nearest, tf.where(share < 0.5, y0, y1), y0 + share * (y1 - y0))
    return y0 + share * (y1 - y0)
