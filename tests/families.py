"""One small case of each family, for the tests that all must pass."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from tensorflow_probability import distributions as tfd

import dim_zoo as dz

_rng = np.random.default_rng(0)
COUNTS = _rng.poisson(20, 64).astype("float32")
LABELS = np.where(COUNTS > 20, "many", "few")
WORDS = ["ab" * n for n in _rng.integers(1, 4, 64)]
TWO_PEAKS = 1000 + 40 * (np.arange(56) % 2) + np.linspace(-2, 2, 56)


def poisson(params, rng):
    return rng.poisson(params["rate"])


@dataclass
class Family:
    """`calls` are the public methods; `follows` says if a model has learned the `other` data."""

    make: Callable
    data: tuple
    other: tuple
    follows: Callable
    calls: dict[str, Callable]
    steps: int = 8
    steps_to_follow: int = 128
    loading: dict = field(default_factory=dict)

    def fit(self, model, *data, **settings):
        plan = {"epochs": 4, "steps_per_epoch": self.steps, "batch_size": 16, "verbose": 0}
        return model.fit(*(data or self.data), **plan | settings)


def _has_two_peaks(model):
    """Scaling alone gives the right range, but fills the space between the peaks."""
    drawn = model.sample(2000, seed=0)
    return all(np.mean(np.abs(drawn - peak) < 4) > 0.4 for peak in (1000, 1040))


def _labels_high_and_low(model):
    return model.predict_classes([1012, 1028]).tolist() == ["low", "high"] and (
        model.predict([1012, 1028]).max(1).min() > 0.8
    )


def _writes_capitals(model):
    return np.mean([word in ("AB", "ABAB", "ABABAB") for word in model.sample(200)]) > 0.7


FAMILIES = {
    "simulator": Family(
        lambda **k: dz.SimulatorModel(poisson, {"rate": tfd.LogNormal(3.0, 0.5)}, **k),
        (COUNTS,),
        (_rng.poisson(40, 64),),
        lambda model: abs(model.sample_posterior(200)["rate"].mean() - 40) < 3,
        {
            "sample_posterior": lambda m: m.sample_posterior(5, seed=1)["rate"],
            "log_ratio": lambda m: m.log_ratio(COUNTS[:3], {"rate": [19.0, 21.0]}),
        },
        steps=32,
        steps_to_follow=32,
        loading={"simulator": poisson},
    ),
    "vae": Family(
        lambda **k: dz.DeepImplicitVAE(width=16, **k),
        (COUNTS,),
        (TWO_PEAKS,),
        _has_two_peaks,
        {
            "sample": lambda m: m.sample(5, seed=1),
            "encode": lambda m: m.encode(COUNTS[:3]),
            "reconstruct": lambda m: m.reconstruct(COUNTS[:3]),
            "log_likelihood": lambda m: m.log_likelihood(COUNTS[:3], 8),
        },
    ),
    "gan": Family(
        lambda **k: dz.ImplicitPriorGAN(width=16, **k),
        (COUNTS,),
        (TWO_PEAKS,),
        _has_two_peaks,
        {
            "sample": lambda m: m.sample(20, seed=1),
            "sample, with rejection": lambda m: m.sample(20, seed=1, reject=True),
        },
        steps_to_follow=256,
    ),
    "classifier": Family(
        lambda **k: dz.BayesianGAN(width=8, hidden_layers=1, **k),
        (COUNTS, LABELS),
        (COUNTS + 1000, np.where(COUNTS > 20, "high", "low")),
        _labels_high_and_low,
        {"predict": lambda m: m.predict(COUNTS[:3])},
    ),
    "rnn": Family(
        lambda **k: dz.ImplicitRNN(width=8, **k),
        (WORDS,),
        ([word.upper() for word in WORDS],),
        _writes_capitals,
        {"sample": lambda m: m.sample(20, seed=1)},
    ),
}
