"""A dict of TFP priors as one vector β on the whole real line."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from dim_zoo.data.checks import as_finite
from dim_zoo.inference.tracing import traced
from dim_zoo.simulation.prior_config import describe, rebuild
from dim_zoo.simulation.prior_support import ends, find_support

tfd, tfb = tfp.distributions, tfp.bijectors
Params = dict[str, np.ndarray]

MAX_PARAMETERS = 100


class Prior:
    """Independent named priors, and the map between their values (`params`) and β `[B, size]`.

    The map is a logarithm for a value with one bound, a logit for two, and TFP's own bijector
    for a simplex or a matrix. It is worked in float64, whatever the priors' own type.
    """

    def __init__(self, priors: Any) -> None:
        if isinstance(priors, tfd.JointDistributionNamed):
            priors = priors.model
        if not isinstance(priors, Mapping) or not priors:
            raise ValueError(
                "`prior` must be a dict of TensorFlow Probability distributions, such as "
                f"{{'mean': tfd.Normal(0., 1.)}}, but it is {priors!r}."
            )
        self.given = dict(priors)
        self.parts = {name: _Part(name, part) for name, part in priors.items()}
        self.size = sum(part.size for part in self.parts.values())
        if self.size > MAX_PARAMETERS:
            raise ValueError(
                f"A prior may have at most {MAX_PARAMETERS} free numbers, but this has "
                f"{self.size}. Let the simulator draw those that belong to one observation."
            )
        signature = [tf.TensorSpec((None, self.size), tf.float64)]
        self._evaluate = traced(self.evaluate, input_signature=signature)
        try:
            self._evaluate(np.zeros((1, self.size)))
        except (NotImplementedError, TypeError) as error:
            raise ValueError(
                f"TensorFlow Probability cannot compile the density of {list(self.parts)} for a "
                f"batch of any size ({type(error).__name__}). Give simpler priors, and reshape or "
                "transform their values inside the simulator."
            ) from error

    def described(self) -> list[list[Any]]:
        """Each name with its law as JSON, or with None if that holds code of the user's."""
        return [[name, describe(part)] for name, part in self.given.items()]

    @staticmethod
    def from_description(described: list[list[Any]]) -> dict[str, Any]:
        """The priors that `described` gave."""
        return {name: rebuild(part) for name, part in described}

    def require_savable(self) -> None:
        if custom := [name for name, part in self.described() if part is None]:
            raise ValueError(
                f"A saved model holds no code, but the prior of {custom} does. Build it from "
                "TensorFlow Probability's own distributions and bijectors to save the model."
            )

    def evaluate(self, beta: tf.Tensor) -> tuple[list[tf.Tensor], tf.Tensor, tf.Tensor]:
        """The values at β, their log density, and the log Jacobian that makes it a density of β."""
        parts = list(self.parts.values())
        pieces = tf.split(beta, [part.size for part in parts], axis=1)
        values, densities, jacobians = zip(*map(_Part.evaluate, parts, pieces), strict=True)
        return list(values), tf.add_n(densities), tf.add_n(jacobians)

    def at(self, beta: np.ndarray, jacobian: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """The values at β, side by side in `[B, ·]`, and the log density (−∞ where it fails)."""
        values, density, log_jacobian = self._evaluate(beta)
        density = density.numpy() + (log_jacobian.numpy() if jacobian else 0)
        flat = np.hstack([value.numpy().reshape(len(beta), -1) for value in values])
        return flat, np.where(np.isfinite(density), density, -np.inf)

    def bounded(self) -> np.ndarray:
        """Which numbers of β stand for a value that lies between two bounds."""
        with np.errstate(all="ignore"):
            values = self.at(np.outer([-60.0, -30, 30, 60], np.ones(self.size)))[0]
            if values.shape[1] != self.size:
                return np.zeros(self.size, bool)
            low, middle, high = np.abs(np.diff(values, axis=0))
            return low + high < 1e-3 * middle

    def to_params(self, beta: np.ndarray) -> Params:
        """Named values from β."""
        values = self._evaluate(beta)[0]
        return {name: value.numpy() for name, value in zip(self.parts, values, strict=True)}

    def checked(self, params: Mapping[str, Any]) -> Params:
        """A user's named values as float64 arrays `[B, ...]`; one value stands for every row."""
        if set(params) != set(self.parts):
            raise ValueError(f"`params` must name {list(self.parts)}, but it names {list(params)}.")
        values = {}
        for name, part in self.parts.items():
            value = np.asarray(params[name])
            value = as_finite(value[None] if value.shape == part.shape else value, name)
            if value.shape[1:] != part.shape:
                raise ValueError(
                    f"`{name}` must have shape {('B', *part.shape)}, but it has {value.shape}."
                )
            values[name] = value.astype(np.float64)
        rows = max(map(len, values.values()))
        if any(len(value) not in (1, rows) for value in values.values()):
            lengths = {name: len(value) for name, value in values.items()}
            raise ValueError(f"All `params` must have one length, but they have {lengths}.")
        return {name: np.repeat(v, rows // len(v), 0) for name, v in values.items()}

    def to_beta(self, params: Mapping[str, Any]) -> np.ndarray:
        """β from named values; not finite for a value outside the prior's support."""
        values = self.checked(params)
        return np.hstack([part.inverse(values[name]) for name, part in self.parts.items()])

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """`n` draws of β. A draw that rounds onto a bound gives way to another."""
        beta = np.hstack([part.inverse(part.sample(n, rng)) for part in self.parts.values()])
        return np.resize(beta[np.isfinite(beta).all(1)], beta.shape)


class _Part:
    """One named prior."""

    def __init__(self, name: str, distribution: Any) -> None:
        if not isinstance(name, str) or not isinstance(distribution, tfd.Distribution):
            raise ValueError(
                "`prior` must map names to TensorFlow Probability distributions, but "
                f"{name!r} has {distribution!r}. Use, for example, tfd.Normal(0., 1.)."
            )
        config = describe(distribution)
        self.distribution = distribution if config is None else rebuild(config)
        nested = tf.nest.is_nested(distribution.dtype)
        if nested or (support := find_support(self.distribution)) is None:
            raise ValueError(
                f"The prior of {name!r} must be one continuous distribution with a known support, "
                f"but it is {type(distribution).__name__}. Give a continuous prior, and round, "
                "split or transform its value inside the simulator."
            )
        self.dtype, self.log_prob = self.distribution.dtype, support.log_prob
        trial = self.sample(2048, np.random.default_rng(0))
        self.shape = trial.shape[1:]
        self.bijector = _scale_free(support.bijector, self.shape, self.dtype)
        free = self.bijector.inverse(tf.constant(trial, self.dtype)).numpy()
        self.free_shape, self.size = free.shape[1:], math.prod(free.shape[1:])
        free = free.reshape(len(free), -1).astype(np.float64)
        free = free[np.isfinite(free).all(1)]
        density = self.log_prob(tf.constant(trial[:64], self.dtype))
        if len(free) < 256 or not np.ptp(free, axis=0).all() or np.isnan(density).all():
            raise ValueError(
                f"The prior of {name!r} must give varied, finite draws that have a density, but "
                f"it gave {trial[:3].tolist()}. Check its arguments; fix a known value inside "
                "the simulator."
            )
        # A power-law tail is folded in, so that a Gaussian can cover the prior of β.
        low, self.centre, high = np.quantile(free, [0.25, 0.5, 0.75], axis=0)
        self.scale = high - low
        self.heavy = np.abs(free - self.centre).max(0) > 15 * self.scale

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        seed = tf.constant(rng.integers(2**31, size=2), tf.int32)
        return self.distribution.sample(n, seed=seed).numpy().astype(np.float64)

    def inverse(self, value: np.ndarray) -> np.ndarray:
        free = self.bijector.inverse(tf.constant(value, self.dtype)).numpy().reshape(len(value), -1)
        return np.where(self.heavy, np.arcsinh((free - self.centre) / self.scale), free)

    def evaluate(self, beta: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        jacobian = tf.zeros_like(beta[:, 0])
        if self.heavy.any():
            folded = beta * self.heavy
            jacobian = tf.reduce_sum(tf.math.log(tf.cosh(folded)), 1)
            beta = tf.where(self.heavy, self.centre + self.scale * tf.sinh(folded), beta)
        value = free = tf.cast(tf.reshape(beta, (-1, *self.free_shape)), self.dtype)
        if not isinstance(self.bijector, tfb.Identity):
            value = self.bijector.forward(free)
            volume = self.bijector.forward_log_det_jacobian(free, len(self.free_shape))
            jacobian += tf.cast(volume, tf.float64)
        density = tf.cast(self.log_prob(value), tf.float64)
        density = tf.reduce_sum(density, list(range(1, density.shape.rank)))
        return tf.cast(value, tf.float64), density, jacobian


def _scale_free(bijector: Any, shape: tuple[int, ...], dtype: tf.DType) -> Any:
    """TFP's softplus for a lower bound depends on the units; a logarithm does not."""
    if bijector.forward_min_event_ndims == 0:
        low, high = ends(bijector, shape, dtype)
        if np.isfinite(low).all() and np.isposinf(high).all():
            return tfb.Chain([tfb.Shift(low), tfb.Exp()]) if np.any(low) else tfb.Exp()
    return bijector
