"""Put a model back as it was, so that a call that fails changes nothing."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, cast

import keras
import numpy as np

from dim_zoo.inference.tracking import track, tracked, untrack
from dim_zoo.layers.nesting import all_layers

_TRACKED = keras.Layer | keras.Variable | keras.Optimizer


class Snapshot:
    """All that a model's calls change.

    That is which object each of its attributes names, the values of its variables and of its
    optimisers', and what its layers write in a `save_own_variables` of their own. Any other object
    is kept by reference, so a family must replace such an object, and not change it in place.
    """

    def __init__(self, model: keras.Model) -> None:
        self.model, self.attributes, self.parts = model, dict(vars(model)), tracked(model)
        self.optimizers = [v for v in self.attributes.values() if isinstance(v, keras.Optimizer)]
        self.values = {id(v): (v, v.numpy()) for v in self._variables()}
        self.stores = [(layer, _stored(layer)) for layer in record_layers(model)]

    def restore(self) -> None:
        """Return the model to the moment at which this snapshot was taken."""
        self._restore_attributes()
        if list(map(id, now := tracked(self.model))) != list(map(id, self.parts)):
            untrack(self.model, now)
            track(self.model, self.parts)
        for variable, value in self.values.values():
            variable.assign(value)
        for optimizer in self.optimizers:  # one that has been built since then starts afresh
            for variable in optimizer.variables:
                if id(variable) not in self.values:
                    variable.assign(np.zeros(variable.shape, variable.dtype))
        for layer, store in self.stores:
            layer.load_own_variables(store)

    def _variables(self) -> list[keras.Variable]:
        return [v for owner in (self.model, *self.optimizers) for v in owner.variables]

    def _restore_attributes(self) -> None:
        current = vars(self.model)
        # TensorFlow's checkpoints follow `setattr` and `delattr`, and would miss a bare update.
        for name, value in list(current.items()):
            if name not in self.attributes and isinstance(value, _TRACKED):
                delattr(self.model, name)
        for name, value in self.attributes.items():
            if isinstance(value, _TRACKED):
                setattr(self.model, name, value)
        for name in current.keys() - self.attributes.keys():
            del current[name]
        current.update(self.attributes)


def all_or_nothing[Method: Callable[..., Any]](method: Method) -> Method:
    """Decorate a model's method, so that the model is as it was if the method raises."""

    @functools.wraps(method)
    def guarded(model: keras.Model, *args: Any, **kwargs: Any) -> Any:
        before = Snapshot(model)
        try:
            return method(model, *args, **kwargs)
        except BaseException:
            before.restore()
            raise

    return cast(Method, guarded)


def record_layers(model: keras.Model) -> list[keras.Layer]:
    """The layers in `model` that save more than weights, by their own `save_own_variables`."""
    return [
        layer
        for layer in all_layers(model)[1:]
        if not type(layer).save_own_variables.__module__.startswith("keras.")
    ]


def _stored(layer: keras.Layer) -> dict[str, np.ndarray]:
    store: dict[str, Any] = {}
    layer.save_own_variables(store)
    return {key: np.array(value) for key, value in store.items()}
