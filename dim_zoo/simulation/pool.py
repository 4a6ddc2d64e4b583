"""Handing tasks to joblib's workers, and telling their failures from the simulator's."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from concurrent.futures import BrokenExecutor
from typing import Any

import joblib

from dim_zoo.simulation.workers import SimulatorError, last_lines


def on_workers(
    tasks: Iterable[Any], n_jobs: int | None, stream: bool, **options: Any
) -> Iterator[Any]:
    """The results of `joblib.delayed` tasks. With `stream`, each comes as soon as it is ready."""
    stream = stream and joblib.parallel.get_active_backend()[0].supports_return_generator
    pool = joblib.Parallel(n_jobs, return_as="generator_unordered" if stream else "list", **options)
    try:
        yield from pool(tasks)
    except SimulatorError:
        raise
    except Exception as error:
        raise RuntimeError(_worker_failure(error)) from error


def on_threads(n_jobs: int | None) -> bool:
    """Whether the workers are several threads of this process."""
    backend = joblib.parallel.get_active_backend()[0]
    return getattr(backend, "supports_sharedmem", False) and joblib.effective_n_jobs(n_jobs) > 1


def _worker_failure(error: Exception) -> str:
    # Dask is optional, so its exception is known by name.
    if isinstance(error, BrokenExecutor) or type(error).__name__ == "KilledWorker":
        return (
            f"A worker process died ({type(error).__name__}). It may have run out of memory, been "
            "stopped, or crashed in compiled code. Try fewer workers; with `cache=`, a second fit "
            "keeps the blocks that were finished."
        )
    return (
        f"The workers could not run the simulation, because of {last_lines(error)}\nCheck that "
        "they are running and that the simulator can be pickled, or fit without workers."
    )
