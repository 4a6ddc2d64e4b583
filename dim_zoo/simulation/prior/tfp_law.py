"""The laws of TensorFlow Probability, with fixed arguments or with some from other parameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from dim_zoo.inference.tracing import traced
from dim_zoo.simulation.prior.expressions import replay
from dim_zoo.simulation.prior.law import Evaluated, row_sums, unusable
from dim_zoo.simulation.prior.noncentred import noncentred
from dim_zoo.simulation.prior.support import core_of, ends, find_support
from dim_zoo.simulation.prior.tfp_config import describe, rebuild

tfb = tfp.bijectors


class FixedLaw:
    """A distribution that depends on no other parameter."""

    def __init__(self, name: str, distribution: Any) -> None:
        self.config = describe(distribution)
        self.distribution = law = distribution if self.config is None else rebuild(self.config)
        if tf.nest.is_nested(law.dtype) or (support := find_support(law)) is None:
            raise unusable(name, type(distribution).__name__)
        self.dtype, self.log_prob = law.dtype, support.log_prob
        self.bijector = _scale_free(support.bijector, shape_of(law), law.dtype)

    def evaluate(self, free: tf.Tensor, given: Sequence[tf.Tensor]) -> Evaluated:
        value = free = tf.cast(free, self.dtype)
        jacobian = tf.zeros((), self.dtype)
        if not isinstance(self.bijector, tfb.Identity):
            value = self.bijector.forward(free)
            jacobian = self.bijector.forward_log_det_jacobian(free, free.shape.rank - 1)
        density = row_sums(tf.cast(self.log_prob(value), tf.float64))
        return tf.cast(value, tf.float64), density, tf.cast(jacobian, tf.float64)

    def inverse(self, value: np.ndarray, given: Sequence[np.ndarray]) -> np.ndarray:
        return self.bijector.inverse(tf.constant(value, self.dtype)).numpy()

    def sample(self, n: int, rng: np.random.Generator, given: Sequence[np.ndarray]) -> np.ndarray:
        seed = tf.constant(rng.integers(2**31, size=2), tf.int32)
        return self.distribution.sample(n, seed=seed).numpy().astype(np.float64)


class ConditionalLaw:
    """A distribution whose arguments are worked out from one value of each of its parents.

    Each computation is written for one row, and TensorFlow vectorises it.

    Args:
        config: what `functions.record` gave.
        example: one value of each parent.
    """

    def __init__(self, name: str, config: dict[str, Any], example: Sequence[np.ndarray]) -> None:
        self.config = config
        law = self._law([tf.constant(value) for value in example])
        if tf.nest.is_nested(law.dtype) or (bijector := noncentred(law)) is None:
            raise unusable(name, type(law).__name__)
        self.shape = shape_of(law)
        self.free_shape = tuple(bijector.inverse(tf.ones(self.shape, tf.float64)).shape)
        given = [tf.TensorSpec((None, *np.shape(value)), tf.float64) for value in example]

        def for_rows(function: Callable, loop: Callable, shape: Any, dtype: Any) -> Callable:
            signature = [tf.TensorSpec((None, *shape), dtype), given]
            return traced(lambda *rows: loop(function, rows), input_signature=signature)

        def vectorised(function: Callable, rows: Any) -> Any:
            return tf.vectorized_map(lambda row: function(*row), rows, warn=False)

        def in_turn(function: Callable, rows: Any) -> Any:
            # Samplers take a seed for each row, and some have loops that do not vectorise.
            return tf.map_fn(lambda row: function(*row), rows, fn_output_signature=tf.float64)

        self._evaluate = for_rows(self._evaluate_row, vectorised, self.free_shape, tf.float64)
        self._inverse = for_rows(self._invert_row, vectorised, self.shape, tf.float64)
        self._sample = for_rows(self._sample_row, in_turn, (2,), tf.int32)

    def evaluate(self, free: tf.Tensor, given: Sequence[tf.Tensor]) -> Evaluated:
        value, density, jacobian = self._evaluate(free, list(given))
        rows = free.shape[:1]
        value = tf.ensure_shape(value, rows + self.shape)
        return value, tf.ensure_shape(density, rows), tf.ensure_shape(jacobian, rows)

    def inverse(self, value: np.ndarray, given: Sequence[np.ndarray]) -> np.ndarray:
        return self._inverse(value, list(given)).numpy()

    def sample(self, n: int, rng: np.random.Generator, given: Sequence[np.ndarray]) -> np.ndarray:
        seeds = rng.integers(2**31, size=(n, 2), dtype=np.int32)
        _, density, jacobian = self._evaluate(np.zeros((n, *self.free_shape)), list(given))
        valid = ~np.isnan(density) & ~np.isnan(jacobian)
        values = np.full((n, *self.shape), np.nan)
        if valid.any():
            values[valid] = self._sample(seeds[valid], [parent[valid] for parent in given])
        return values

    def _law(self, given: Sequence[tf.Tensor]) -> Any:
        return rebuild(self.config["law"], replay(self.config["steps"], given))

    def _evaluate_row(self, free: tf.Tensor, given: Sequence[tf.Tensor]) -> Evaluated:
        law = self._law(given)
        bijector = noncentred(law)
        value = bijector.forward(free)
        density = tf.reduce_sum(law.log_prob(value))
        for argument in _positive_arguments(core_of(law)):
            density = tf.where(tf.reduce_any(argument < 0), np.float64(np.nan), density)
        jacobian = bijector.forward_log_det_jacobian(free, len(self.free_shape))
        return value, density, tf.cast(jacobian, tf.float64)

    def _invert_row(self, value: tf.Tensor, given: Sequence[tf.Tensor]) -> tf.Tensor:
        return noncentred(self._law(given)).inverse(value)

    def _sample_row(self, seed: tf.Tensor, given: Sequence[tf.Tensor]) -> tf.Tensor:
        return self._law(given).sample(seed=seed)


def shape_of(law: Any) -> tuple[int, ...]:
    """The shape of one draw."""
    return tuple(map(int, [*law.batch_shape_tensor(), *law.event_shape_tensor()]))


def _positive_arguments(law: Any) -> list[tf.Tensor]:
    """TFP gives a finite density for some negative arguments, such as a Gamma's shape."""
    found = []
    for name, properties in law.parameter_properties(tf.float64).items():
        if tf.is_tensor(argument := law.parameters.get(name)):
            try:
                if isinstance(properties.default_constraining_bijector_fn(), tfb.Softplus):
                    found.append(argument)
            except NotImplementedError:
                continue
    return found


def _scale_free(bijector: Any, shape: tuple[int, ...], dtype: tf.DType) -> Any:
    """TFP's softplus for a lower bound depends on the units; a logarithm does not."""
    if bijector.forward_min_event_ndims == 0:
        low, high = ends(bijector, shape, dtype)
        if np.isfinite(low).all() and np.isposinf(high).all():
            return tfb.Chain([tfb.Shift(low), tfb.Exp()]) if np.any(low) else tfb.Exp()
    return bijector
