"""What the classifier and the RNN share: Bayesian weights, and a plan that suits few rows."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from dim_zoo.data.checks import check_count
from dim_zoo.inference.implicit_model import ImplicitModel
from dim_zoo.inference.objective import negative_elbo
from dim_zoo.layers.bayesian import check_posterior, weight_penalty

HEAD_ROWS = 32
"""How many rows of a batch the head trains on. It has few weights, and many draws for each row."""
WARM_UP_STEPS = 200
MAX_WIDTH = 4096


class DiscreteModel(ImplicitModel):
    """A `generator` with a posterior over its weights, whose output is an argmax."""

    head_speed, least_epoch_steps = 4.0, 64
    takes_weights = steady_loss = True

    def __init__(
        self,
        posterior: str,
        width: int | None,
        kl_weight: float | None,
        temperature: float,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.posterior = check_posterior(posterior)
        self.width = None if width is None else check_count(width, "width")
        if (self.width or 0) > MAX_WIDTH:
            raise ValueError(f"`width` may be at most {MAX_WIDTH:,}, but it is {width:,}.")
        self.kl_weight = None if kl_weight is None else check_positive(kl_weight, "kl_weight")
        self.temperature = check_positive(temperature, "temperature")

    def reassemble(self, sources: np.ndarray | None, **layout: Any) -> None:
        """`assemble`, keeping the head and what `generator.inherit` can of the old weights."""
        old = (self.generator, self.ratio_head) if self.layout else None
        self.assemble(**layout)
        if old and old[0] is not self.generator:
            self.generator.inherit(old[0], sources)
            if type(old[1]) is type(self.ratio_head):
                self.ratio_head.set_weights(old[1].get_weights())

    def kl(self, layer: keras.Layer) -> tf.Tensor:
        """The KL term of the weights in `layer`, at this model's temperature."""
        return weight_penalty(layer, self.temperature)

    def warm_up(self) -> tf.Tensor:
        """Rises from 0 to 1, so that the prior switches no unit off before it has found a use."""
        return tf.minimum(1.0, tf.cast(self.step, tf.float32) / WARM_UP_STEPS)

    def objective(self, log_ratio: tf.Tensor, weighted_kl: tf.Tensor, training: bool) -> tf.Tensor:
        """−L / N."""
        share = self.warm_up() if training else 1.0
        return negative_elbo(log_ratio, share * weighted_kl, self.row_count())

    def row_count(self) -> tf.Tensor:
        """N, as a real number."""
        return tf.cast(self.observations, tf.float32)

    def get_config(self) -> dict[str, Any]:
        names = ("posterior", "width", "kl_weight", "temperature")
        return super().get_config() | {name: getattr(self, name) for name in names}


def check_positive(value: Any, name: str) -> float:
    if not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise ValueError(f"`{name}` must be a positive number, but it is {value!r}.")
    return float(value)
