"""One block of a black-box simulation. A worker process imports this, and so not TensorFlow."""

from __future__ import annotations

import contextlib
import copy
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np


def run_block(
    simulator: Callable,
    params: dict[str, np.ndarray],
    context: np.ndarray | None,
    seed: int,
    identity: str = "",
) -> Any:
    """Call the simulator on copies of its arguments. `identity` only keys the cache."""
    rng = np.random.default_rng(seed)
    extra = () if context is None else (context.copy(),)
    with seeded_globals(rng), np.errstate(all="ignore"):
        result = simulator({name: value.copy() for name, value in params.items()}, rng, *extra)
    return copy.deepcopy(result)  # it may hand out the same buffer again


@contextlib.contextmanager
def seeded_globals(rng: np.random.Generator) -> Iterator[None]:
    """Seed Python's and NumPy's global generators from `rng`, and put them back afterwards.

    Keras initialisers draw their seeds from the first; some simulators use the second.
    """
    python_state, numpy_state = random.getstate(), np.random.get_state()
    seed = int(rng.integers(2**32))
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
