"""TFP distributions as JSON. Reading one back calls only TFP's distributions and bijectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from dim_zoo.simulation.prior.numpy_tensor import is_traced

Refer = Callable[[Any], dict[str, Any]]
"""Gives the JSON that stands for a traced argument."""

_KINDS = {
    "distribution": (tfp.distributions, tfp.distributions.Distribution),
    "bijector": (tfp.bijectors, tfp.bijectors.Bijector),
    "operator": (tf.linalg, tf.linalg.LinearOperator),
}
_UNUSED = ("name", "kwargs_split_fn")
_UNUSED_WHEN_TRACED = ("validate_args",)
"""With `validate_args`, one far-out row would stop its whole batch."""


class _HoldsCode(Exception):
    pass


def describe(distribution: Any, refer: Refer | None = None) -> Any:
    """A distribution's class and arguments, or None if it holds code of the user's."""
    try:
        return _describe(distribution, refer)
    except _HoldsCode:
        return None


def _describe(value: Any, refer: Refer | None) -> Any:
    if refer is not None and is_traced(value):
        if not tf.is_tensor(value) or (constant := tf.get_static_value(value)) is None:
            return refer(value)
        value = constant
    for kind, (module, base) in _KINDS.items():
        if isinstance(value, base):
            name = type(value).__name__.lstrip("_")
            if not type(value).__module__.startswith("tensorflow") or not hasattr(module, name):
                raise _HoldsCode(name)
            unused = _UNUSED if refer is None else (*_UNUSED, *_UNUSED_WHEN_TRACED)
            arguments = {
                k: _describe(v, refer) for k, v in value.parameters.items() if k not in unused
            }
            if kind == "operator" and "dtype" in arguments:  # left out, it would be float32
                arguments["dtype"] = "float64"
            return {"kind": kind, "class": name, "arguments": arguments}
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, list | tuple) and not all(np.isscalar(item) for item in value):
        return [_describe(item, refer) for item in value]
    if isinstance(value, tf.DType):
        return "float64" if value.is_floating else value.name
    try:
        array = np.asarray(value)
    except TypeError as error:
        raise _HoldsCode(type(value)) from error
    if array.dtype.kind not in "biuf":
        raise _HoldsCode(type(value))
    return {"kind": "array", "values": array.tolist(), "whole": array.dtype.kind != "f"}


def rebuild(config: Any, values: Sequence[tf.Tensor] = ()) -> Any:
    """The distribution that `describe` described, in float64, its traced arguments in `values`."""
    if isinstance(config, list):
        return [rebuild(item, values) for item in config]
    if not isinstance(config, dict):
        return config
    if config["kind"] == "array":
        return np.array(config["values"], None if config["whole"] else np.float64)
    if config["kind"] == "value":
        return values[config["number"]]
    module, base = _KINDS[config["kind"]]
    cls = getattr(module, config["class"], None)
    if not (isinstance(cls, type) and issubclass(cls, base)):
        raise ValueError(f"The saved prior names {config['class']!r}, which is no {base.__name__}.")
    arguments = {name: rebuild(value, values) for name, value in config["arguments"].items()}
    # TFP takes whole numbers for real arguments, as in Normal(0, 1), and makes them float32.
    for name in _real_arguments(cls) & set(arguments):
        if tf.is_tensor(arguments[name]):
            arguments[name] = tf.cast(arguments[name], tf.float64)
        elif arguments[name] is not None:
            arguments[name] = np.asarray(arguments[name], np.float64)
    return cls(**arguments)


def _real_arguments(cls: Any) -> set[str]:
    try:
        properties = cls.parameter_properties()
    except (AttributeError, NotImplementedError):
        return set()
    return {name for name, p in properties.items() if p.is_tensor and not p.specifies_shape}
