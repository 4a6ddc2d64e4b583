"""Deep and hierarchical implicit models, trained by likelihood-free variational inference.

Names are imported on first use, so `import dim_zoo` does not load TensorFlow. After it,
`keras.saving.load_model` opens this package's files, as `dim_zoo.load` does.
"""

import importlib
from typing import Any

from dim_zoo.inference.environment import require_tensorflow as _require_tensorflow
from dim_zoo.inference.registry import register_lazily as _register_lazily

__version__ = "0.1.0"

_HOMES = {
    "ImplicitModel": "inference.implicit_model",
    "MisfitWarning": "simulation.misspecification",
    "FailedRunsWarning": "simulation.failures",
    "TableEdgeWarning": "simulation.stored",
    "BeyondTrainingWarning": "simulation.amortised.checks",
    "SimulatorModel": "models.simulator",
    "ODEModel": "models.ode",
    "LotkaVolterra": "models.lotka_volterra",
    "SIR": "models.epidemics",
    "SEIR": "models.epidemics",
    "ReactionModel": "models.reactions",
    "StochasticVolatility": "models.volatility",
    "DriftDiffusion": "models.drift_diffusion",
    "GAndK": "models.g_and_k",
    "HierarchicalModel": "models.hierarchical",
    "DeepImplicitVAE": "models.vae",
    "ImplicitPriorGAN": "models.gan",
    "BayesianGAN": "models.bayesian_gan",
    "BayesianGANClassifier": "estimators",
    "BayesianGANRegressor": "estimators",
    "ImplicitRNN": "models.rnn",
    "DeepImplicitPrior": "layers.deep_prior",
    "compare": "diagnostics.comparison",
    "list_pretrained": "zoo",
    "load": "zoo",
    "model_card": "zoo",
}
_MODULES = {"datasets": "data.datasets", "diagnostics": "diagnostics", "dynamics": "dynamics"}

_KERAS_CLASSES = {
    **{name: home for name, home in _HOMES.items() if home.startswith(("models.", "layers."))},
    "BayesianDense": "layers.bayesian",
    "FusedAdam": "inference.optimizer",
}

__all__ = [*_HOMES, *_MODULES]

_register_lazily({name: f"{__name__}.{home}" for name, home in _KERAS_CLASSES.items()})


def __getattr__(name: str) -> Any:
    if name in _KERAS_CLASSES or _HOMES.get(name) in ("inference.implicit_model", "estimators"):
        _require_tensorflow()
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{_MODULES[name]}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
