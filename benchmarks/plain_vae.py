"""The baseline: a Gaussian VAE written and trained the usual Keras way, on flat 28 by 28 images."""

from __future__ import annotations

import keras
import numpy as np
import tensorflow as tf
from keras import layers


class PlainVAE(keras.Model):
    """Two ReLU layers each way, a Normal(0, I) prior, and Adam at 0.001."""

    def __init__(self, latent_dim: int = 16, width: int = 256) -> None:
        super().__init__()

        def network(inputs: int, outputs: int) -> keras.Model:
            hidden = [layers.Dense(width, "relu") for _ in range(2)]
            return keras.Sequential([keras.Input((inputs,)), *hidden, layers.Dense(outputs)])

        self.encoder, self.decoder = network(784, 2 * latent_dim), network(latent_dim, 784)
        self.built = True
        self.compile(keras.optimizers.Adam(1e-3), steps_per_execution=32)

    def log_weights(self, x: tf.Tensor, draws: int) -> tf.Tensor:
        """log p(x, z) − log q(z | x), `[draws, B]`."""
        mean, log_scale = tf.split(self.encoder(x), 2, -1)
        noise = tf.random.normal((draws, tf.shape(x)[0], mean.shape[-1]))
        z = mean + tf.exp(log_scale) * noise
        logits = tf.reshape(self.decoder(tf.reshape(z, (-1, mean.shape[-1]))), (draws, -1, 784))
        fit = tf.reduce_sum(x * logits - tf.nn.softplus(logits), -1)
        return fit + tf.reduce_sum(0.5 * (noise**2 - z**2) + log_scale, -1)

    def train_step(self, grey: tf.Tensor) -> dict[str, tf.Tensor]:
        x = tf.cast(tf.random.uniform(tf.shape(grey)) < grey, tf.float32)
        with tf.GradientTape() as tape:
            loss = -tf.reduce_mean(self.log_weights(x, 1))
        weights = self.trainable_variables
        self.optimizer.apply(tape.gradient(loss, weights), weights)
        return {"loss": loss}

    def fit_images(self, images: np.ndarray, epochs: int, **settings) -> None:
        """Train on pixels from 0 to 255, shuffled anew in each epoch."""
        grey = tf.constant(images.reshape(-1, 784) / np.float32(255))
        order = tf.data.Dataset.range(len(grey)).shuffle(len(grey)).batch(128)
        batches = order.map(lambda rows: tf.gather(grey, rows))
        self.fit(batches, epochs=epochs, shuffle=False, verbose=0, **settings)

    def log_likelihood(self, x: np.ndarray, num_samples: int) -> np.ndarray:
        """The importance-weighted bound for each binary image."""
        parts = np.array_split(x.reshape(-1, 784), -(-len(x) * num_samples // 2000))
        bounds = [tf.reduce_logsumexp(self.log_weights(part, num_samples), 0) for part in parts]
        return np.concatenate(bounds) - np.log(num_samples)
