"""The baselines: GANs written and trained the usual Keras way, with the non-saturating loss."""

from __future__ import annotations

import keras
import numpy as np
import tensorflow as tf
from keras import layers


class PlainGAN(keras.Model):
    """Normal noise in, and Adam at 0.0002 with a momentum of 0.5, as for the first DCGAN."""

    def __init__(self, generator: keras.Model, discriminator: keras.Model) -> None:
        super().__init__()
        self.generator, self.discriminator = generator, discriminator
        self.second_optimizer = keras.optimizers.Adam(2e-4, 0.5)
        self.built = True
        self.compile(keras.optimizers.Adam(2e-4, 0.5))

    def train_step(self, x: tf.Tensor) -> dict[str, tf.Tensor]:
        noise = tf.random.normal((tf.shape(x)[0], self.generator.input_shape[1]))
        with tf.GradientTape(persistent=True) as tape:
            fake = self.discriminator(self.generator(noise, training=True), training=True)
            real = self.discriminator(x, training=True)
            fooling = tf.reduce_mean(tf.nn.softplus(-fake))
            telling = tf.reduce_mean(tf.nn.softplus(-real) + tf.nn.softplus(fake))
        for optimizer, loss, weights in (
            (self.optimizer, fooling, self.generator.trainable_variables),
            (self.second_optimizer, telling, self.discriminator.trainable_variables),
        ):
            optimizer.apply(tape.gradient(loss, weights), weights)
        return {"loss": fooling}

    def fit_rows(self, x: np.ndarray, batch_size: int, steps: int, **settings) -> None:
        """Train on shuffled batches of rows that are already scaled."""
        rows = tf.data.Dataset.from_tensor_slices(x.astype("float32")).shuffle(len(x)).repeat()
        batches = rows.batch(batch_size, drop_remainder=True)
        self.fit(batches, steps_per_epoch=steps, shuffle=False, verbose=0, **settings)

    def sample(self, n: int) -> np.ndarray:
        noise = tf.random.normal((n, self.generator.input_shape[1]))
        return self.generator.predict(noise, 500, verbose=0)


def dense_gan(columns: int, width: int = 128) -> PlainGAN:
    """Two hidden layers each way, for standardised tables."""

    def network(inputs: int, outputs: int) -> keras.Model:
        hidden = [layers.Dense(width, "leaky_relu") for _ in range(2)]
        return keras.Sequential([keras.Input((inputs,)), *hidden, layers.Dense(outputs)])

    return PlainGAN(network(8, columns), network(columns, 1))


def dcgan() -> PlainGAN:
    """A DCGAN of the usual size for 28 by 28 images that run from −1 to 1."""

    def normalised(layer: keras.Layer) -> list[keras.Layer]:
        return [layer, layers.BatchNormalization(momentum=0.9), layers.LeakyReLU(0.2)]

    generator = [
        keras.Input((100,)),
        *normalised(layers.Dense(7 * 7 * 128, use_bias=False)),
        layers.Reshape((7, 7, 128)),
        *normalised(layers.Conv2DTranspose(64, 5, 2, "same", use_bias=False)),
        layers.Conv2DTranspose(1, 5, 2, "same", activation="tanh"),
    ]
    discriminator = [keras.Input((28, 28, 1))]
    for filters in (64, 128):
        convolution = layers.Conv2D(filters, 5, 2, "same")
        discriminator += [convolution, layers.LeakyReLU(0.2), layers.Dropout(0.3)]
    discriminator += [layers.Flatten(), layers.Dense(1)]
    return PlainGAN(keras.Sequential(generator), keras.Sequential(discriminator))
