"""A traced tensor that NumPy's functions accept, so that `np.exp(parent)` can be recorded."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

_SPECIAL = {
    "expit": tf.sigmoid,
    "logit": lambda p: tf.math.log(p) - tf.math.log1p(-p),
    "gammaln": tf.math.lgamma,
    "erf": tf.math.erf,
    "erfc": tf.math.erfc,
    "ndtri": tf.math.ndtri,
}
"""The functions of `scipy.special` that are understood."""
_METHODS = ("sum", "mean", "prod", "max", "min", "cumsum", "dot", "clip")


class NumpyTensor(np.lib.mixins.NDArrayOperatorsMixin):
    """Hands each NumPy function on to its namesake in `tf.experimental.numpy`."""

    def __init__(self, tensor: tf.Tensor) -> None:
        self.tensor, self.dtype, self.shape = tensor, tensor.dtype, tensor.shape

    def __tf_tensor__(self, dtype: Any = None, name: Any = None) -> tf.Tensor:
        return self.tensor

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        return _call(ufunc.__name__, *args, **kwargs) if method == "__call__" else NotImplemented

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _call(function.__name__, *args, **kwargs)

    def __getattr__(self, name: str) -> Callable:
        if name not in _METHODS:
            raise AttributeError(f"a parameter has no attribute {name!r} here")
        return functools.partial(_call, name, self)

    def __getitem__(self, index: Any) -> NumpyTensor:
        return NumpyTensor(self.tensor[index])

    def __iter__(self) -> Any:
        return map(NumpyTensor, tf.unstack(self.tensor))

    def __bool__(self) -> bool:
        raise TypeError("`if`, `min` and `max` cannot see a parameter's value")


def is_traced(value: Any) -> bool:
    """Whether this is a traced tensor, or a list or array of objects that holds one."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.tolist()
    if isinstance(value, list | tuple):
        return any(map(is_traced, value))
    return isinstance(value, NumpyTensor) or tf.is_symbolic_tensor(value)


def as_tensor(value: Any) -> tf.Tensor:
    """One tensor from anything that `is_traced`."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.tolist()
    if isinstance(value, list | tuple):
        return tf.stack([tf.cast(as_tensor(item), tf.float64) for item in value])
    return tf.convert_to_tensor(value if is_traced(value) else np.asarray(value))


def _call(name: str, *args: Any, **kwargs: Any) -> Any:
    function = _SPECIAL.get(name) or getattr(tf.experimental.numpy, name, None)
    if function is None:
        raise TypeError(f"TensorFlow has no match for NumPy's `{name}`")
    args, kwargs = tf.nest.map_structure(_unwrapped, (args, kwargs))
    return tf.nest.map_structure(_wrapped, function(*args, **kwargs))


def _unwrapped(value: Any) -> Any:
    # TensorFlow would round a Python float to float32 on its way to float64.
    return as_tensor(value) if is_traced(value) or isinstance(value, float) else value


def _wrapped(value: Any) -> Any:
    return NumpyTensor(value) if tf.is_tensor(value) else value
