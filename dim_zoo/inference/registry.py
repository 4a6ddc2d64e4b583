"""Let `keras.saving.load_model` find this package's classes before they have been imported.

Keras opens only registered classes, and a class registers when its module is imported, which loads
TensorFlow. So each name is first registered as a stand-in, as soon as anything has imported Keras.
Importing this module loads neither Keras nor TensorFlow.
"""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import wrapt


def register_lazily(modules: Mapping[str, str]) -> None:
    """Register each class name with Keras, now or once it is imported, given the class's module."""

    def register(keras: ModuleType) -> None:
        for name, module in modules.items():
            keras.saving.get_custom_objects().setdefault(f"dim_zoo>{name}", _stand_in(name, module))

    wrapt.register_post_import_hook(register, "keras")


def _stand_in(name: str, module: str) -> type:
    def from_config(config: dict[str, Any]) -> Any:
        return getattr(importlib.import_module(module), name).from_config(config)

    return type(name, (), {"from_config": staticmethod(from_config), "home": module})
