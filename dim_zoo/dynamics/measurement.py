"""The laws by which a trajectory is measured."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from dim_zoo.dynamics.noise import normal

NOISE_LAWS = ("normal", "lognormal", "poisson", "binomial")
COUNT_LAWS = ("poisson", "binomial")
_STREAM = -1  # the solvers use the streams from 0 up


def blur(path: tf.Tensor, law: str, scale: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """`path` `[B, T, K]` plus `scale`·ε under the normal law, and otherwise times exp(`scale`·ε).

    `scale` is `[B, K]`. For a count law, this is the overdispersion that comes before `count`.
    """
    error = scale[:, None, :] * normal(tf.shape(path), seed, _STREAM)
    return path + error if law == "normal" else tf.where(path < 1e-30, 1e-30, path) * tf.exp(error)


def count(level: np.ndarray, trials: int | None, rng: np.random.Generator) -> np.ndarray:
    """Binomial counts in `trials` with chance `level`, or without trials Poisson counts.

    NaN stays NaN. NumPy's samplers are used: under XLA every row waits for the slowest one's
    rejections, which costs tens of times as much.
    """
    usable = np.abs(level) < 1e15
    level = np.where(usable, level, 0).clip(0, 1 if trials else None)
    counts = rng.binomial(trials, level) if trials else rng.poisson(level)
    return np.where(usable, counts, np.nan)


def check_support(x: np.ndarray, law: str, trials: int | None) -> None:
    """Refuse values that `law` can never give. NaN marks a missing value, and passes."""
    if law == "lognormal":
        wrong, needs = x <= 0, "positive values"
        advice = 'For counts with zeros, pass noise_law="poisson".'
    elif law in COUNT_LAWS:
        most = trials if law == "binomial" and trials else np.inf
        wrong = (x < 0) | (x > most) | (np.abs(x - np.round(x)) > 1e-3)
        needs = f"whole numbers from 0 to {most}" if most < np.inf else "whole numbers from 0 up"
        advice = "Pass counts, not shares, and build the model for the way they were counted."
    else:
        return
    if len(places := np.argwhere(wrong)):
        place = tuple(int(i) for i in places[0])
        raise ValueError(
            f"A {law} measurement gives {needs}, but `x` has {x[place]:g} at index {place} "
            f"({len(places):,} such in all). {advice}"
        )
