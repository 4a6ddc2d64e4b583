"""Memory over repeated fits of each neural family: python -m benchmarks.memory"""

from __future__ import annotations

import gc

import numpy as np
import psutil

import dim_zoo as dz

FITS = 12


def data(family: type, rng: np.random.Generator) -> tuple:
    """Other rows for each fit."""
    if family is dz.ImplicitRNN:
        return ([str(number) for number in rng.integers(10**5, size=300)],)
    x = rng.normal(size=(300, 4))
    return (x, x[:, 0] > 0) if family is dz.BayesianGAN else (x,)


def growth(family: type, fresh: bool) -> float:
    """MiB for each fit, after the first four."""
    rng, model, sizes = np.random.default_rng(0), family(), []
    for _ in range(FITS):
        model = family() if fresh else model
        model.fit(*data(family, rng), epochs=1, verbose=0)
        gc.collect()
        sizes.append(psutil.Process().memory_info().rss / 2**20)
    return (sizes[-1] - sizes[3]) / (FITS - 4)


if __name__ == "__main__":
    for family in (dz.BayesianGAN, dz.DeepImplicitVAE, dz.ImplicitPriorGAN, dz.ImplicitRNN):
        same, fresh = growth(family, False), growth(family, True)
        print(f"{family.__name__}: one model {same:.1f} MiB, new models {fresh:.1f}", flush=True)
