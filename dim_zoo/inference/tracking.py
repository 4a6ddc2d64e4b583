"""Change which layers and variables Keras counts as a model's own.

Keras has no method for this, and goes on training and saving a layer that has been replaced. It
does follow what enters and leaves a list that the model holds, so these functions use one.
"""

from __future__ import annotations

from collections.abc import Sequence

import keras

type Part = keras.Layer | keras.Variable


def tracked(model: keras.Model) -> list[Part]:
    """The model's own variables and its layers, in the order in which they are saved."""
    nested = {id(weight) for layer in model.layers for weight in layer.weights}
    return [weight for weight in model.weights if id(weight) not in nested] + model.layers


def track(model: keras.Model, parts: Sequence[Part]) -> None:
    """Count `parts` as the model's, after those that it has."""
    _hold(model, parts)
    _hold(model, [])


def untrack(model: keras.Model, parts: Sequence[Part]) -> None:
    """Stop counting `parts` as the model's."""
    held = _hold(model, parts)
    while held:
        del held[-1]
    _hold(model, [])


def _hold(model: keras.Model, parts: Sequence[Part]) -> list[Part]:
    keras.Model.__setattr__(model, "_passing", list(parts))
    return vars(model)["_passing"]
