"""Wrote `neural_*.keras` and `neural.npz`. It runs only on release 0.1.0."""

from pathlib import Path

import numpy as np
import pandas as pd

import dim_zoo as dz

_rng = np.random.default_rng(0)
TABLE = np.c_[_rng.lognormal(size=120), _rng.normal(size=120), _rng.random(120) < 0.3]
PIXELS = _rng.integers(0, 256, (120, 8, 8))
FRAME = pd.DataFrame({"a": TABLE[:, 0], "b": pd.Categorical(_rng.integers(3, size=120))})


def _encoded(model, x):
    return {"sample": model.sample(4, seed=0), "rebuilt": model.reconstruct(x[:4])}


def _sampled(model, x):
    return {"sample": model.sample(4, seed=0), "kept": model.sample(4, seed=0, reject=True)}


def _predicted(model, x):
    return {"chances": model.predict(x[:4])}


_CONVOLVED = {"architecture": "convolutional", "encoder": True}
CASES = {
    "vae": (dz.DeepImplicitVAE, {}, (TABLE[:, :2],), _encoded),
    "vae_pixels": (dz.DeepImplicitVAE, {"latent_dim": 2}, (PIXELS,), _encoded),
    "gan": (dz.ImplicitPriorGAN, {}, (TABLE,), _sampled),
    "gan_pixels": (dz.ImplicitPriorGAN, {"latent_dim": 2, "cells": 4}, (PIXELS,), _sampled),
    "gan_encoder": (dz.ImplicitPriorGAN, {"encoder": True}, (TABLE[:, :2],), _encoded),
    "gan_convolved": (dz.ImplicitPriorGAN, {"latent_dim": 2, **_CONVOLVED}, (PIXELS,), _encoded),
    "text": (dz.BayesianGAN, {}, (FRAME, TABLE[:, 2]), _predicted),
}

if __name__ == "__main__":
    folder, expected = Path(__file__).parent, {}
    for name, (family, settings, data, outputs) in CASES.items():
        model = family(width=8, **settings)
        model.fit(*data, epochs=10, verbose=0)
        model.save(folder / f"neural_{name}.keras", include_optimizer=name == "gan")
        expected |= {f"{name} {key}": value for key, value in outputs(model, data[0]).items()}
    np.savez(folder / "neural.npz", **expected)
