"""`tf.function` for the methods of models."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf


def traced(function: Callable, **options: Any) -> tf.types.experimental.PolymorphicFunction:
    """Trace without AutoGraph, which is slow, and without warnings of retracing.

    TensorFlow counts traces by a function's code, which all models share. A partial has none.
    """
    return tf.function(functools.partial(function), autograph=False, **options)


def in_one_thread(function: Callable) -> Callable:
    """Run a traced function's operations one after another, in the thread that calls it.

    TensorFlow hands operations between threads, which for small ones takes longer than they do.
    This is only for functions whose every operation we know: a `tf.cond` inside a loop can hang.
    """

    def call(*args: Any) -> Any:
        with tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR"):
            return function(*args)

    return call


@contextlib.contextmanager
def sums_as_written() -> Iterator[None]:
    """Stop TensorFlow from sorting the terms of a sum by name, for the calls made inside.

    Names count the layers made so far in the process, so rounding would differ between two models
    of one seed.
    """
    name, options = "arithmetic_optimization", tf.config.optimizer
    before = options.get_experimental_options().get(name, True)
    options.set_experimental_options({name: False})
    try:
        yield
    finally:
        options.set_experimental_options({name: before})
