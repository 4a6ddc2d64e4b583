"""Scores for generated images, in the features of a small Fashion-MNIST classifier."""

from __future__ import annotations

import keras
import numpy as np
from keras import layers
from scipy import linalg
from sklearn.metrics import euclidean_distances
from sklearn.neighbors import NearestNeighbors

COUNT, NEIGHBOURS = 5000, 3
NEAR = 1.5
"""Two images are near copies within this distance, with pixels from 0 to 1."""


class Judge:
    """Trains on the labelled images, whose pixels run from 0 to 255."""

    def __init__(self, x, y, x_test, y_test) -> None:
        classifier = _train(x, y)
        outputs = [layer.output for layer in classifier.layers[-2:]]
        self.network = keras.Model(classifier.inputs[0], outputs)
        self.train, self.test = x, x_test
        self.reference, labels = self.read(x_test)
        self.accuracy = float(np.mean(labels == y_test))

    def read(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each image's features and class."""
        features, logits = self.network.predict(images.astype("float32"), 500, verbose=0)
        return features.astype(float), logits.argmax(1)

    def score(self, images: np.ndarray) -> dict[str, float]:
        """The Fréchet distance of all the images to the test set; other scores of 5,000."""
        features, labels = self.read(images)
        a, b = np.cov(features.T), np.cov(self.reference.T)
        cross = np.sqrt(linalg.eigvals(a @ b).real.clip(0)).sum()
        shift = np.sum((features.mean(0) - self.reference.mean(0)) ** 2)
        shares = np.bincount(labels, minlength=10) / len(labels)
        made, real, some = features[:COUNT], self.reference[:COUNT], images[:COUNT]
        scores = {
            "precision": _covered(made, real),
            "recall": _covered(real, made),
            "near_copies": np.mean(nearest(some) < NEAR),
            "replay": replay(self.train[: len(self.test)], self.test, some),
            "speckle": speckle(some),
            "rarest_class": shares.min(),
            "commonest_class": shares.max(),
        }
        frechet = round(float(shift + np.trace(a + b) - 2 * cross), 2)
        return {"frechet_distance": frechet} | {k: round(float(v), 4) for k, v in scores.items()}

    def agreement(self, model) -> float:
        """The share of a model's labelled samples that are judged to be of their class."""
        judged = [self.read(model.sample(500, seed=k, label=k))[1] == k for k in range(10)]
        return round(float(np.mean(judged)), 4)


def nearest(images: np.ndarray, others: np.ndarray | None = None) -> np.ndarray:
    """Each image's distance to the nearest of `others`, or of the rest."""
    flat = [a if a is None else a.reshape(len(a), -1) / np.float32(255) for a in (images, others)]
    search = NearestNeighbors(n_neighbors=1).fit(flat[others is not None])
    return search.kneighbors(None if others is None else flat[0])[0][:, 0]


def replay(train: np.ndarray, unseen: np.ndarray, images: np.ndarray) -> float:
    """The share of images that are nearer the training images than as many unseen: 0.5 is best."""
    return float(np.mean(nearest(images, train) < nearest(images, unseen)))


def speckle(images: np.ndarray) -> float:
    """The share of pixels that differ by a tenth of white, one way, from all eight around them."""
    windows = np.lib.stride_tricks.sliding_window_view(images.astype("float32"), (3, 3), (1, 2))
    windows = windows.reshape(-1, 9)
    centre, around = windows[:, 4], np.delete(windows, 4, 1)
    return float(np.mean((centre > around.max(1) + 25) | (centre < around.min(1) - 25)))


def _covered(points: np.ndarray, cover: np.ndarray) -> float:
    """The share of `points` within the third neighbour of a `cover` (Kynkäänniemi et al., 2019)."""
    radii = NearestNeighbors(n_neighbors=NEIGHBOURS).fit(cover).kneighbors()[0][:, -1]
    return float(np.mean((euclidean_distances(points, cover) <= radii).any(1)))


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
