"""`tf.function` for the methods of models."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf


def traced(function: Callable, **options: Any) -> Callable:
    """Trace without AutoGraph, which is slow, and without warnings of retracing.

    TensorFlow counts traces by a function's code, which all models share. A partial has none.
    """
    return tf.function(functools.partial(function), autograph=False, **options)
