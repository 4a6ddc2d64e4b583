"""A user's function of other parameters, traced once and kept as JSON."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from dim_zoo.inference.tracing import traced
from dim_zoo.simulation.prior import scipy_config, tfp_config
from dim_zoo.simulation.prior.expressions import Recorder
from dim_zoo.simulation.prior.numpy_tensor import NumpyTensor, as_tensor

_WAYS = [
    (tf.float64, tf.identity),
    (tf.float64, NumpyTensor),
    (tf.float32, tf.identity),
    (tf.float32, NumpyTensor),
]
"""The forms in which a function is offered its parents. TensorFlow never mixes float types, so one
with float32 tensors of its own needs float32; the recorded steps run in float64 all the same."""


def parents_of(name: str, function: Callable, names: Collection[str]) -> list[str]:
    """The arguments without a default, each of which must name another parameter."""
    parents = []
    for argument in inspect.signature(function).parameters.values():
        if argument.kind in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD):
            continue
        if argument.default is argument.empty:
            parents.append(argument.name)
        elif argument.name in names:
            raise ValueError(
                f"The prior of {name!r} has a default for {argument.name!r}, which is also a "
                "parameter. Remove the default to depend on it, or rename the argument."
            )
    return parents


def record(name: str, function: Callable, example: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """The law that `function` returns, and the steps from its parents to the law's arguments."""
    errors = []
    for way in _WAYS:
        try:
            law, config = _trace(function, example, *way)
        except Exception as error:  # the user's code may raise anything
            errors.append(error)
            continue
        if config["law"] is None:
            raise ValueError(
                f"The prior of {name!r} must return a distribution of TensorFlow Probability or a "
                f"frozen law of scipy.stats, with no class or function of your own in it, but it "
                f"returned {law!r:.200}. Return, for example, tfd.Normal(0., 1.)."
            )
        if json.dumps(config) != json.dumps(_trace(function, example, *way)[1]):
            raise ValueError(
                f"The prior of {name!r} must give the same law for the same {list(example)}, but "
                "two calls differed. Make each random number in it a parameter with a prior."
            )
        return config
    reasons = dict.fromkeys(f"{type(e).__name__}: {e}".splitlines()[0][:200] for e in errors[:2])
    raise ValueError(
        f"The prior of {name!r} could not be traced as a function of {list(example)} "
        f"({'; '.join(reasons)}). Use arithmetic and functions of `tf` or `np`, with `where` in "
        "place of `if` and no `math`. Return a distribution of TensorFlow Probability where "
        "SciPy needs plain numbers, as for its multivariate laws and `stats.Normal`."
    ) from errors[0]


def _trace(
    function: Callable, example: Mapping[str, np.ndarray], dtype: tf.DType, wrap: Callable
) -> tuple[Any, dict[str, Any]]:
    found = []

    def call(parents: list[tf.Tensor]) -> None:
        recorder = Recorder(parents)
        law = function(**dict(zip(example, map(wrap, parents))))

        def refer(value: Any) -> dict[str, Any]:
            return {"kind": "value", "number": recorder.number(as_tensor(value))}

        if isinstance(law, tfp.distributions.Distribution):
            described = tfp_config.describe(law, refer)
        else:
            described = scipy_config.describe_frozen(law, refer)
        config = {"parents": list(example), "steps": recorder.steps, "law": described}
        found.append((law, {"kind": "function"} | config))

    function_of_tensors: Any = traced(call)
    function_of_tensors.get_concrete_function(
        [tf.TensorSpec(np.shape(v), dtype) for v in example.values()]
    )
    return found[0]
