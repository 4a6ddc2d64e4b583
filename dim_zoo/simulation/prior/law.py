"""What a prior needs from the law of one continuous parameter."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

Evaluated = tuple[tf.Tensor, tf.Tensor, tf.Tensor]
"""Values `[B, ...]`, their normalised log density `[B]`, and the log Jacobian of the map `[B]`."""


class Law(Protocol):
    """A density, and a map onto its support from free numbers, all in float64.

    `given` holds the values `[B, ...]` of the parameters that the law depends on, if any.
    """

    config: Any
    """The law as JSON, or None if it holds code of the user's."""

    def evaluate(self, free: tf.Tensor, given: Sequence[tf.Tensor]) -> Evaluated:
        """Traceable, and differentiable in both arguments."""

    def inverse(self, value: np.ndarray, given: Sequence[np.ndarray]) -> np.ndarray:
        """The free numbers; not finite for a value outside the support."""

    def sample(self, n: int, rng: np.random.Generator, given: Sequence[np.ndarray]) -> np.ndarray:
        """`n` values; NaN in a row whose `given` makes the law's arguments invalid."""


def row_sums(terms: tf.Tensor) -> tf.Tensor:
    """The sum over all axes but the first."""
    return tf.reduce_sum(terms, list(range(1, terms.shape.rank)))


def unusable(name: str, kind: str) -> ValueError:
    return ValueError(
        f"The prior of {name!r} must be one continuous law with a known support, or a discrete "
        f"law of independent numbers, but it is {kind}. Split it into such parameters, and put "
        "them together inside the simulator. `tfd.FiniteDiscrete` takes any list of values."
    )
