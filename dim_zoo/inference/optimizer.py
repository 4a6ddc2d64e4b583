"""Adam for small networks."""

from __future__ import annotations

from typing import Any

import keras
import tensorflow as tf


@keras.saving.register_keras_serializable("dim_zoo")
class FusedAdam(keras.optimizers.Adam):
    """Adam as one TensorFlow op for each weight, where Keras traces and runs some thirty."""

    def _backend_update_step(self, grads: list, variables: list, learning_rate: Any) -> None:
        if tf.distribute.has_strategy() or self.amsgrad:
            return super()._backend_update_step(grads, variables, learning_rate)
        step = tf.cast(self.iterations + 1, tf.float32)
        shared = {
            "beta1_power": self.beta_1**step,
            "beta2_power": self.beta_2**step,
            "lr": tf.cast(learning_rate, tf.float32),
            "beta1": tf.constant(self.beta_1),
            "beta2": tf.constant(self.beta_2),
            "epsilon": tf.constant(self.epsilon),
        }
        for gradient, variable in zip(grads, variables, strict=True):
            i = self._get_variable_index(variable)
            tf.raw_ops.ResourceApplyAdam(
                var=variable.handle,
                m=self._momentums[i].handle,
                v=self._velocities[i].handle,
                grad=tf.convert_to_tensor(gradient),
                **shared,
            )
