"""List and load the pretrained models, and open any model saved by this package."""

from __future__ import annotations

import hashlib
import importlib
import json
import os
import pkgutil
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from dim_zoo.inference.environment import require_tensorflow

_PACKAGE = Path(__file__).parent
_INSTALLED, _CHECKOUT = _PACKAGE / "pretrained", _PACKAGE.parent / "pretrained"
CHECKPOINTS = _INSTALLED if _INSTALLED.is_dir() else _CHECKOUT
MODEL_FILE, CARD_FILE = "model.keras", "card.json"

# Keras classes that read other files or run stored code when they are rebuilt from a config.
_UNSAFE_CLASSES = {"Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper"}


def list_pretrained() -> list[str]:
    """The names that `load` accepts."""
    return sorted(card.parent.name for card in CHECKPOINTS.glob(f"*/{CARD_FILE}"))


def model_card(name: str) -> dict[str, Any]:
    """What a pretrained model was trained on and how, with its scores, limits and hash."""
    if name not in list_pretrained():
        raise ValueError(f"No pretrained model is named {name!r}. {_choices()}")
    return json.loads((CHECKPOINTS / name / CARD_FILE).read_text(encoding="utf-8"))


def load(name_or_path: str | os.PathLike[str], simulator: Callable[..., Any] | None = None) -> Any:
    """Load a pretrained model by name, or a model from a `.keras` file. No stored code is run.

    Args:
        name_or_path: one of `list_pretrained()`, or a file written by `model.save`.
        simulator: the function that the model was built with (the drift, for an `ODEModel`).
            Functions are never saved: posterior draws work without it, a further `fit` needs it.
    """
    require_tensorflow()
    path = _locate(name_or_path)
    config = _read_config(path)
    _register_classes(config, path)
    stand_in = _stand_in(config, path)

    import keras

    try:
        model = keras.saving.load_model(path, stand_in, safe_mode=True)
    except (KeyError, OSError, TypeError, ValueError) as error:
        cause = str(error).strip().rsplit("Exception encountered: ", 1)[-1]
        raise ValueError(f"{path} could not be loaded: {cause[:600]}") from error
    if simulator is not None:
        if not hasattr(model, "attach"):
            raise ValueError(
                f"{path} holds a {type(model).__name__}, which has no simulator. "
                "Leave out `simulator=`."
            )
        model.attach(simulator)
    return model


def file_hash(path: Path) -> str:
    """The SHA-256 that a card records."""
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _choices() -> str:
    return f"The pretrained models are: {', '.join(list_pretrained())}."


def _locate(name_or_path: str | os.PathLike[str]) -> Path:
    if isinstance(name_or_path, str) and name_or_path in list_pretrained():
        path = CHECKPOINTS / name_or_path / MODEL_FILE
        if not path.is_file() or file_hash(path) != model_card(name_or_path)["sha256"]:
            raise ValueError(
                f"The checkpoint {path} is missing, cut off or altered: it does not have the "
                "hash on its card. Install dim-zoo again."
            )
        return path
    path = Path(name_or_path).expanduser()
    if not path.is_file():
        raise ValueError(f"{str(path)!r} is neither a pretrained model nor a file. {_choices()}")
    return path


def _read_config(path: Path) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:
            if damaged := archive.testzip():
                raise zipfile.BadZipFile(f"{damaged} fails its checksum")
            if "model.weights.h5" not in archive.namelist():
                raise zipfile.BadZipFile("it has no model.weights.h5")
            return json.loads(archive.read("config.json"))
    except Exception as error:  # zipfile, zlib and json each have their own errors
        raise ValueError(
            f"{path} is cut off, damaged or not a .keras file ({error}). "
            "Give a file written by `model.save`."
        ) from error


def _objects(config: Any) -> Iterator[dict[str, Any]]:
    """Every dictionary in a nested config."""
    if isinstance(config, dict):
        yield config
        config = list(config.values())
    if isinstance(config, list):
        for item in config:
            yield from _objects(item)


def _register_classes(config: Any, path: Path) -> None:
    """Import the modules of this package that the file needs, and refuse stored code."""
    import keras

    from dim_zoo import layers, models

    ours = {
        module.name
        for package in (layers, models)
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
    }
    for entry in _objects(config):
        if str(entry.get("class_name")) in _UNSAFE_CLASSES:
            raise ValueError(
                f"{path} holds a {entry['class_name']}, which would run code from outside the "
                "package. Write that layer as a registered keras.Layer subclass and save again."
            )
        # A class may have moved since the file was written, and its stand-in knows where to.
        known = keras.saving.get_registered_object(str(entry.get("registered_name")))
        if (module := str(getattr(known, "home", entry.get("module")))) in ours:
            importlib.import_module(module)


def _stand_in(config: Any, path: Path) -> dict[str, type]:
    """Refuse a foreign file. A user's unknown simulator subclass opens as a `SimulatorModel`."""
    import keras

    from dim_zoo.inference.implicit_model import ImplicitModel

    top = config if isinstance(config, dict) else {}
    name = str(top.get("registered_name"))
    family = keras.saving.get_registered_object(name)
    if family is None and {"format_version", "prior"} <= set(top.get("config") or ()):
        from dim_zoo.models.simulator import SimulatorModel

        return {name: SimulatorModel}
    if not (isinstance(family, type) and issubclass(family, ImplicitModel)):
        raise ValueError(
            f"{path} holds a {top.get('class_name', 'config of unknown kind')}, which is not a "
            "dim_zoo model. If it is your own subclass, decorate it with "
            "@keras.saving.register_keras_serializable() and import it before loading."
        )
    return {}
