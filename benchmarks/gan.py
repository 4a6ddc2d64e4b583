"""The GAN beside plain ones: python -m benchmarks.gan [PART ...]"""

from __future__ import annotations

import time

import keras
import numpy as np

import dim_zoo as dz
from benchmarks.fashion import digits, run_parts
from benchmarks.fashion_judge import NEAR, Judge, nearest, replay
from benchmarks.mixtures import GRID, LAYOUTS, TURNED_GRID
from benchmarks.plain_gan import dcgan, dense_gan

ROWS, SAMPLES = 10_000, 20_000


def fitted(x: np.ndarray, **settings) -> dz.ImplicitPriorGAN:
    model = dz.ImplicitPriorGAN(**settings)
    model.fit(x, verbose=0)
    return model


def grid() -> None:
    """25 Gaussians, also turned, with three seeds; then in the GAN's other forms."""
    print(f"{'true data':24}", GRID.score(GRID.sample(SAMPLES, 100)))
    for name, mixture in (("grid", GRID), ("turned", TURNED_GRID)):
        for seed in (1, 2, 3):
            model = fitted(mixture.sample(ROWS, seed), seed=seed)
            print(f"{f'{name}, seed {seed}':24}", mixture.score(model.sample(SAMPLES)))
    keras.utils.set_random_seed(1)
    own = {"generator": _network(64, 64, 2), "head": _network(64, 1)}
    forms = {"encoder": {"encoder": True}, "own networks": own, "cells": {"cells": 128}}
    for name, settings in forms.items():
        model = fitted(TURNED_GRID.sample(ROWS, 1), seed=1, **settings)
        print(f"{f'turned, {name}':24}", TURNED_GRID.score(model.sample(SAMPLES)))


def _network(*sizes: int) -> keras.Sequential:
    hidden = [keras.layers.Dense(size, "relu") for size in sizes[:-1]]
    return keras.Sequential([*hidden, keras.layers.Dense(sizes[-1])])


def grid_baselines() -> None:
    """The turned grid with no training, with a Normal prior, and by a plain GAN."""
    x = TURNED_GRID.sample(ROWS, 1)
    untrained = dz.ImplicitPriorGAN()
    untrained.adapt(x, None)
    print(f"{'no training':24}", TURNED_GRID.score(untrained.sample(SAMPLES)))
    normal = fitted(x, depth=1)
    print(f"{'Normal prior':24}", TURNED_GRID.score(normal.sample(SAMPLES)))
    keras.utils.set_random_seed(0)
    plain = dense_gan(2)
    plain.fit_rows(x / x.std(), 256, int(normal.step.numpy()))
    print(f"{'plain GAN':24}", TURNED_GRID.score(plain.sample(SAMPLES) * x.std()))


def layouts() -> None:
    """The same defaults on other layouts and scales."""
    for name, mixture in LAYOUTS.items():
        print(f"{name:32}", mixture.score(fitted(mixture.sample(ROWS, 0)).sample(SAMPLES)))


class StopAfter(keras.callbacks.Callback):
    """Ends a fit when the process has used `seconds` more of CPU time."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.deadline = time.process_time() + seconds

    def on_train_batch_end(self, batch, logs=None) -> None:
        self.model.stop_training = time.process_time() > self.deadline


def fashion() -> None:
    """Fréchet distance and class shares on Fashion-MNIST, beside a DCGAN with as much CPU time."""
    (x, y), test = dz.datasets.fashion_mnist()
    judge = Judge(x, y, *test)
    print(f"the classifier's accuracy is {judge.accuracy:.3f}")
    print("training images", judge.score(x[:10_000]))
    start = time.process_time()
    model = fitted(x)
    seconds = time.process_time() - start
    print(f"default, {seconds:.0f} CPU-seconds", judge.score(model.sample(10_000, seed=0)))
    print("with rejection", judge.score(model.sample(10_000, seed=0, reject=True)))
    keras.utils.set_random_seed(0)
    stop, plain = StopAfter(seconds), dcgan()
    plain.fit_rows(x[..., None] / np.float32(127.5) - 1, 64, 10**6, callbacks=[stop])
    images = 127.5 * (plain.sample(10_000)[..., 0] + 1)
    print(f"DCGAN, {int(plain.optimizer.iterations)} steps", judge.score(images))
    shown = np.concatenate([x[:12], model.sample(36, seed=0), images[:24]])
    labels = ["data", *["ours"] * 3, *["DCGAN"] * 2]
    dz.diagnostics.plot_images(shown, 12, labels).savefig("gan_samples.png")


def fine_tuning() -> None:
    """The checkpoint fitted to 300 digits: how near its draws, and unseen digits, are to those."""
    for seed in (1, 2, 3):
        x, unseen, others = np.split(digits(seed)[:2600], [300, 600])
        model = dz.load("gan_fashion_mnist")
        model.fit(x, verbose=0)
        drawn = model.sample(2000, seed=seed)
        for name, images in (("draws", drawn), ("digits", others)):
            distances = nearest(images, x)
            print(
                f"{name}: median distance {np.median(distances):.2f}, near copies "
                f"{np.mean(distances < NEAR):.4f}, replay {replay(x, unseen, images):.2f}"
            )
        dz.diagnostics.plot_images(drawn[:60], 20).savefig("gan_digits.png")


if __name__ == "__main__":
    run_parts(__doc__, grid, grid_baselines, layouts, fashion, fine_tuning)
