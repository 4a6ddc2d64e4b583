"""A small Fashion-MNIST classifier that scores samples by Fréchet distance and class shares."""

from __future__ import annotations

import keras
import numpy as np
from keras import layers
from scipy import linalg


class Judge:
    """Trains on the labelled images, whose pixels run from 0 to 255."""

    def __init__(self, x, y, x_test, y_test) -> None:
        classifier = _train(x, y)
        outputs = [layer.output for layer in classifier.layers[-2:]]
        self.network = keras.Model(classifier.inputs[0], outputs)
        self.reference, labels = self._read(x_test)
        self.accuracy = float(np.mean(labels == y_test))

    def _read(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        features, logits = self.network.predict(images.astype("float32"), 500, verbose=0)
        return features.astype(float), logits.argmax(1)

    def score(self, images: np.ndarray) -> dict[str, float]:
        """The Fréchet distance to the test set, and the least and greatest share of a class."""
        features, labels = self._read(images)
        a, b = np.cov(features.T), np.cov(self.reference.T)
        cross = np.sqrt(linalg.eigvals(a @ b).real.clip(0)).sum()
        shift = np.sum((features.mean(0) - self.reference.mean(0)) ** 2)
        shares = np.bincount(labels, minlength=10) / len(labels)
        return {
            "frechet_distance": round(float(shift + np.trace(a + b) - 2 * cross), 2),
            "rarest_class": float(shares.min()),
            "commonest_class": float(shares.max()),
        }


def _train(x: np.ndarray, y: np.ndarray) -> keras.Model:
    keras.utils.set_random_seed(0)
    classifier = keras.Sequential(
        [
            keras.Input((28, 28)),
            layers.Reshape((28, 28, 1)),
            layers.Rescaling(1 / 255),
            layers.Conv2D(16, 3, 2, "same", activation="relu"),
            layers.Conv2D(32, 3, 2, "same", activation="relu"),
            layers.Flatten(),
            layers.Dense(64, "relu"),
            layers.Dense(10),
        ]
    )
    rate = keras.optimizers.schedules.CosineDecay(4e-3, 3 * len(x) // 128)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    classifier.compile(keras.optimizers.Adam(rate), loss)
    classifier.fit(x, y, batch_size=128, epochs=3, verbose=0)
    return classifier
