"""Wrote the files beside it. It runs only on release 0.1.0, whose files have format version 1."""

import json
import warnings
from pathlib import Path

import keras
import numpy as np
from tensorflow_probability import distributions as tfd

import dim_zoo as dz


def normal(params, rng):
    return params["mean"] + rng.standard_normal(len(params["mean"]))


def sometimes_fails(params, rng):
    x = normal(params, rng)
    return np.where(rng.random(len(x)) < np.exp(-0.5 * params["mean"].clip(0)), x, np.nan)


def levels(params, rng, error):
    level = normal(params, rng)
    noise = error[:, None] * rng.standard_normal((len(error), 2))
    return level[:, None] + noise, {"level": level}


def cases():
    """Name, simulator, settings, data and mask."""
    rng = np.random.default_rng(0)
    x, error = 1 + rng.standard_normal(300), rng.uniform(0.5, 2, 40)
    pairs, _ = levels({"mean": np.ones(40)}, rng, error)
    embedding = keras.layers.Dense(3)
    yield "calibrated", normal, {}, (x,), None
    yield "failures", sometimes_fails, {}, (x[:2],), None
    yield "locals", levels, {"embedding": embedding}, (error, pairs), rng.random((40, 2)) < 0.8
    yield "flow", normal, {"posterior": "flow", "simulations": 2000}, (x[:14],), None
    yield "published", normal, {"method": "published"}, (x,), None


def outputs(model, data, mask):
    """What a later release must still give."""
    *context, x = (part[:3] for part in data)
    given = {"context": context[0], "mask": mask[:3]} if context else {}
    draws = model.sample_posterior(20_000, seed=0)["mean"]
    result = {
        "quantiles": np.quantile(draws, [0.05, 0.5, 0.95]).tolist(),
        "log_ratio": model.log_ratio(x, {"mean": [0.5, 1.0, 1.5]}, **given).tolist(),
        "report": [model.report.simulations, model.report.effective_observations],
        "p_value": model.misfit.p_value,
    }
    if context:
        result["levels"] = model.sample_locals(x, 4000, **given)["level"].mean(0).tolist()
    return result


if __name__ == "__main__":
    warnings.simplefilter("ignore", dz.MisfitWarning)
    folder, expected = Path(__file__).parent, {}
    for name, simulator, settings, data, mask in cases():
        model = dz.SimulatorModel(simulator, {"mean": tfd.Normal(0.0, 3.0)}, **settings)
        model.fit(*data, mask=mask, verbose=0, epochs=10 if name == "published" else None)
        model.save(folder / f"{name}.keras", include_optimizer=name == "flow")
        expected[name] = outputs(model, data, mask)
    dz.SimulatorModel(normal, {"mean": tfd.Normal(0.0, 3.0)}).save(folder / "unfitted.keras")
    x, classifier = np.random.default_rng(0).normal(size=(200, 3)), dz.BayesianGAN(width=8)
    classifier.fit(x, x[:, 0] > 0, epochs=4, verbose=0)
    classifier.save(folder / "classifier.keras", include_optimizer=False)
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
