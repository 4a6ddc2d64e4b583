"""A univariate law of SciPy inside TensorFlow: value = loc + scale · z, with z from its family.

TensorFlow calls SciPy for the density, which is therefore exact. Its gradient, which only steers
the training of q, is taken by central differences.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import stats

from dim_zoo.simulation.prior.expressions import for_rows, replay
from dim_zoo.simulation.prior.law import Evaluated, row_sums
from dim_zoo.simulation.prior.scipy_config import family_from, is_builtin
from dim_zoo.simulation.prior.scipy_families import Family, Histogram
from dim_zoo.simulation.prior.tfp_config import rebuild

STEP = 1e-5
"""The step of a central difference, relative to the size of what is varied."""


class ScipyLaw:
    """Independent numbers from one family, in the shape to which its arguments broadcast.

    Args:
        arguments: gives the shapes, location and scale for the parents' values. A fixed argument
            is a NumPy array, and one that varies has as many axes as a batch of values.
    """

    def __init__(
        self, family: Family, shape: tuple[int, ...], arguments: Callable, config: Any
    ) -> None:
        self.family, self.shape, self.arguments, self.config = family, shape, arguments, config

    def evaluate(self, free: tf.Tensor, given: Sequence[tf.Tensor]) -> Evaluated:
        *shapes, loc, scale = self.arguments(given)
        z, density, slope = _forward(self.family, free, shapes)
        log_scale = tf.math.log(scale)
        return loc + scale * z, row_sums(density - log_scale), row_sums(slope + log_scale)

    @np.errstate(all="ignore")
    def inverse(self, value: np.ndarray, given: Sequence[np.ndarray]) -> np.ndarray:
        *shapes, loc, scale = map(np.asarray, self.arguments(given))
        return self.family.inverse((value - loc) / np.where(scale > 0, scale, np.nan), *shapes)

    @np.errstate(all="ignore")
    def sample(self, n: int, rng: np.random.Generator, given: Sequence[np.ndarray]) -> np.ndarray:
        *shapes, loc, scale = map(np.asarray, self.arguments(given))
        z = np.full((n, *self.shape), np.nan)
        invalid = np.isnan(self.family.ends(*shapes)[0]) | ~(scale >= 0)
        if (valid := ~np.broadcast_to(invalid, z.shape).reshape(n, -1).any(1)).any():
            shapes = [shape[valid] if shape.ndim == z.ndim else shape for shape in shapes]
            z[valid] = self.family.sample(z[valid].shape, rng, *shapes)
        return loc + scale * z


def frozen_law(name: str, family: Any, arguments: Sequence[Any], config: Any) -> ScipyLaw:
    """An `rv_continuous` with fixed shapes, location and scale."""
    fixed = [np.asarray(argument, np.float64) for argument in arguments]
    law = _law(name, family, fixed, lambda given: fixed, config)
    own = not (is_builtin(family) or isinstance(family, stats.rv_histogram))
    if own and not np.allclose(mass := law.family.mass(*fixed[:-2]), 1, 0, 1e-3):
        raise ValueError(
            f"The density of {name!r} must integrate to 1, but it gives {mass.round(4).tolist()}. "
            "Normalise `_pdf`, and give the ends of its support as `a=` and `b=`."
        )
    return law


def conditional_law(name: str, config: dict[str, Any], example: Sequence[np.ndarray]) -> ScipyLaw:
    """The law that `functions.record` gave, with one value of each parent as `example`."""
    described = config["law"]["arguments"]

    def for_row(given: Sequence[tf.Tensor]) -> list[Any]:
        return rebuild(described, replay(config["steps"], given))

    first = for_row([tf.constant(value) for value in example])
    varies = [index for index, argument in enumerate(first) if tf.is_tensor(argument)]
    first = [np.asarray(argument, np.float64) for argument in first]

    def varying(given: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        found = for_row(given)
        return [tf.broadcast_to(tf.cast(found[i], tf.float64), law.shape) for i in varies]

    vectorised = for_rows(varying, example)

    def arguments(given: Sequence[Any]) -> list[Any]:
        found = dict(zip(varies, vectorised(list(given)))) if varies else {}
        return [found.get(index, fixed) for index, fixed in enumerate(first)]

    law = _law(name, family_from(config["law"]["family"]), first, arguments, config)
    return law


def _law(name: str, family: Any, example: list[np.ndarray], arguments: Any, config: Any) -> Any:
    if family.name == "vonmises" and (example[-1] != 1).any():
        raise ValueError(
            f"The prior of {name!r} is a `vonmises` with a scale, whose draws SciPy wraps so that "
            "they do not follow its density. Leave out `scale`, or use `stats.vonmises_line`."
        )
    kind = Histogram if type(family) is stats.rv_histogram else Family
    return ScipyLaw(kind(family), np.broadcast_shapes(*map(np.shape, example)), arguments, config)


def _forward(family: Family, free: tf.Tensor, shapes: Sequence[Any]) -> list[tf.Tensor]:
    """`family.forward` as an operation with a gradient, in `free` and in the shapes that vary."""
    varies = [index for index, shape in enumerate(shapes) if tf.is_tensor(shape)]
    fixed: list[Any] = [None if tf.is_tensor(shape) else shape for shape in shapes]

    @np.errstate(all="ignore")
    def forward(free: np.ndarray, *varying: np.ndarray) -> np.ndarray:
        found = dict(zip(varies, varying))
        return np.stack(family.forward(free, *(found.get(i, s) for i, s in enumerate(fixed))))

    @np.errstate(all="ignore")
    def backward(upstream: np.ndarray, *inputs: np.ndarray) -> np.ndarray:
        gradients = []
        for index, at in enumerate(inputs):
            step = STEP * (np.maximum(abs(at), 1e-3) if index else family.unit + 1e-4 * abs(at))
            up, down = (
                forward(*inputs[:index], moved, *inputs[index + 1 :])
                for moved in (at + step, at - step)
            )
            slopes = np.nan_to_num((up - down) / (2 * step), posinf=0, neginf=0)
            gradients.append((upstream * slopes).sum(0))
        return np.stack(gradients)

    def call(function: Callable, inputs: Sequence[tf.Tensor], count: int) -> tf.Tensor:
        stack = tf.numpy_function(function, inputs, tf.float64, stateful=False)
        return tf.ensure_shape(stack, (count, *free.shape))

    @tf.custom_gradient
    def operation(*inputs: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        def gradient(upstream: tf.Tensor) -> list[tf.Tensor]:
            return tf.unstack(call(backward, [upstream, *inputs], len(inputs)))

        return call(forward, inputs, 3), gradient

    return tf.unstack(operation(free, *(shapes[index] for index in varies)))
