"""What an unfitted copy of a model is made from."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import keras


def constructor(cls: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[..., Any]:
    """`cls` with these arguments, any of which a later call can replace by name."""
    init = inspect.signature(cls.__init__)  # type: ignore[misc]
    names = list(init.parameters.values())[1 : 1 + len(args)]
    if all(name.kind is name.POSITIONAL_OR_KEYWORD for name in names):
        args, kwargs = (), dict(zip((name.name for name in names), args)) | kwargs
    return functools.partial(cls, *args, **kwargs)


def untrained(layer: keras.Layer) -> keras.Layer:
    """A new layer with the same settings."""
    config = keras.saving.serialize_keras_object(layer)
    return keras.saving.deserialize_keras_object(config, {config["class_name"]: type(layer)})
