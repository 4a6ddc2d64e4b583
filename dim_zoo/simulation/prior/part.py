"""One named continuous parameter: its law, tried out, and its numbers in β."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from dim_zoo.simulation.prior.law import Evaluated, Law

TRIAL_DRAWS = 2048
LEAST_DRAWS = 256
"""How many of the trial's draws must lie strictly inside the support."""
HEAVY_TAIL = 15
"""A tail is heavy if a trial draw lies this many interquartile ranges from the median."""


class Part:
    """The map between a parameter's values `[B, *shape]` and its numbers of β `[B, size]`.

    β is the law's free numbers, but a power-law tail is folded in by free = centre + scale · sinh β
    so that a Gaussian can cover the prior of β.

    Args:
        trial: `TRIAL_DRAWS` joint draws of each parameter that the law depends on, by name.
        fold: the fold of a saved model. Without it, the trial's draws decide.
    """

    dtype: Any = np.float64

    def __init__(self, name: str, law: Law, trial: dict[str, np.ndarray], fold: Any = None) -> None:
        self.law, self.parents, given = law, tuple(trial), list(trial.values())
        values = law.sample(TRIAL_DRAWS, np.random.default_rng(0), given)
        require_valid(name, values, trial)
        free = law.inverse(values, given)
        self.shape, self.free_shape = values.shape[1:], free.shape[1:]
        self.size = math.prod(self.free_shape)
        inside = np.isfinite(free).reshape(TRIAL_DRAWS, -1).all(1)
        some = np.flatnonzero(inside)[:64]
        if (
            inside.sum() < LEAST_DRAWS
            or not np.ptp(free[inside], axis=0).all()
            or np.isnan(law.evaluate(tf.constant(free[some]), [v[some] for v in given])[1]).all()
        ):
            raise ValueError(
                f"The prior of {name!r} must give varied, finite draws that have a density, but "
                f"it gave {values[:3].tolist()}. Check its arguments; fix a known value inside "
                "the simulator."
            )
        fold = _fold(free[inside].reshape(-1, self.size)) if fold is None else fold
        centre, scale, heavy = np.array(fold, np.float64).reshape(3, self.size)
        self.centre, self.scale, self.heavy = centre, scale, heavy > 0

    def described(self) -> Any:
        """The law as JSON, or None if it holds code of the user's.

        A law of TFP finds its fold again from its stateless draws. Any other takes it along, since
        the draws of a seed change between releases of NumPy and SciPy.
        """
        config = self.law.config
        if config is None or config["kind"] == "distribution":
            return config
        return config | {"fold": np.array([self.centre, self.scale, self.heavy]).tolist()}

    def sample(self, n: int, rng: np.random.Generator, given: Sequence[np.ndarray]) -> np.ndarray:
        return self.law.sample(n, rng, given)

    def inverse(
        self, value: np.ndarray, given: Sequence[np.ndarray], rng: np.random.Generator | None
    ) -> np.ndarray:
        free = self.law.inverse(value, given).reshape(len(value), -1)
        return np.where(self.heavy, np.arcsinh((free - self.centre) / self.scale), free)

    def evaluate(self, beta: tf.Tensor, given: Sequence[tf.Tensor]) -> Evaluated:
        stretch = tf.zeros_like(beta[:, 0])
        if self.heavy.any():
            folded = beta * self.heavy
            stretch = tf.reduce_sum(tf.math.log(tf.cosh(folded)), 1)
            stretch += np.log(self.scale[self.heavy]).sum()
            beta = tf.where(self.heavy, self.centre + self.scale * tf.sinh(folded), beta)
        free = tf.reshape(beta, (-1, *self.free_shape))
        value, density, jacobian = self.law.evaluate(free, given)
        return value, density, stretch + jacobian

    def centred(self, beta: tf.Tensor, given: Sequence[tf.Tensor]) -> tf.Tensor:
        """β itself; see `DiscretePart`."""
        return beta


def require_valid(name: str, values: np.ndarray, trial: dict[str, np.ndarray]) -> None:
    """Refuse a law that gave NaN `values` for some draws of its parents."""
    if trial and (invalid := np.isnan(values).reshape(TRIAL_DRAWS, -1).any(1)).any():
        example = {parent: draws[invalid][0].tolist() for parent, draws in trial.items()}
        raise ValueError(
            f"The prior of {name!r} must be a valid law for all values of {list(trial)}, but "
            f"it is not for {invalid.mean():.1%} of their draws, such as {example}. Give them "
            "priors that keep its scale positive and its bounds in order."
        )


def _fold(free: np.ndarray) -> list[np.ndarray]:
    """The centre and scale of each column that has a heavy tail, and which those are."""
    low, centre, high = np.quantile(free.astype(np.float64), [0.25, 0.5, 0.75], axis=0)
    heavy = np.abs(free - centre).max(0) > HEAVY_TAIL * (high - low)
    return [np.where(heavy, centre, 0), np.where(heavy, high - low, 1), heavy]
