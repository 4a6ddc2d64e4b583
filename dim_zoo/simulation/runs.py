"""A worker's task for an unbatched simulator: one run for each row of a block.

Row i of a block has the seed `block.seed + i`, for `rng` and for the global generators. So its
result depends neither on how rows are put into blocks, nor on what became of the other rows.
"""

from __future__ import annotations

import contextlib
import copy
import enum
import random
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dim_zoo.inference.global_seeds import global_state
from dim_zoo.simulation.time_limit import TimeLimit
from dim_zoo.simulation.watchdog import Failure, call_each
from dim_zoo.simulation.workers import Block, Output, SimulatorError, as_arrays, own_globals

HOPELESS_RUNS, HOPELESS_SECONDS = 8, 2.0
"""A simulator that has never worked is given up after this many runs, if they took this long."""

Shapes = tuple[tuple[int, ...], tuple[tuple[str, tuple[int, ...]], ...]]
"""The shape of one observation, and the name and shape of each local latent."""


class Globals(enum.Enum):
    """When a block seeds the global generators, which the threads of a process share."""

    ALWAYS = enum.auto()  # it waits for its turn
    IF_FREE = enum.auto()
    NEVER = enum.auto()


class Runs(NamedTuple):
    """What became of a block's rows."""

    results: dict[Shapes, tuple[list[int], Output]]  # the rows that gave each shape, stacked
    failures: dict[int, Failure]
    longest: float | None
    used_globals: bool


def run_rows(
    name: str,
    simulator: Callable,
    block: Block,
    limit: TimeLimit,
    seeding: Globals,
    detect_globals: bool,
    cancelled: threading.Event | None,
) -> tuple[str, Runs]:
    """Run the simulator on a copy of each row. The result carries the block's `name`."""
    limit, rows, used_globals = copy.copy(limit), range(block.rows), False
    columns = {key: _rows(value) for key, value in block.params.items()}
    context = None if block.context is None else _rows(block.context)

    def run(row: int) -> Output:
        nonlocal used_globals
        bits = np.random.PCG64(block.seed + row)
        global_seed = bits.random_raw()
        if seeds_globals:
            random.seed(global_seed)
            np.random.seed(global_seed % 2**32)
        params = {key: column[row] for key, column in columns.items()}
        extra = () if context is None else (context[row],)
        before = detect_globals and global_state()
        try:
            return as_arrays(simulator(params, np.random.Generator(bits), *extra))
        finally:
            used_globals |= detect_globals and global_state() != before

    turn = own_globals(0, wait=seeding is Globals.ALWAYS)
    with contextlib.nullcontext(False) if seeding is Globals.NEVER else turn as seeds_globals:
        start, first = time.perf_counter(), HOPELESS_RUNS if limit.longest is None else 0
        outcomes = call_each(run, rows[:first], limit, cancelled)
        slow = time.perf_counter() - start > HOPELESS_SECONDS
        if limit.longest is None and slow and rows[first:]:
            raise always_failed(first, outcomes[-1])
        outcomes += call_each(run, rows[first:], limit, cancelled)
    failures = {row: why for row, why in enumerate(outcomes) if isinstance(why, Failure)}
    return name, Runs(_stacked(outcomes), failures, limit.longest, used_globals)


def always_failed(count: int, last: Failure) -> SimulatorError:
    """The error for a simulator that has not worked once."""
    advice = (
        "With `batched=False` it is given one parameter set, with scalars as plain numbers, and "
        "returns one observation. Call it yourself with a draw of the prior to see the fault."
        if last.waited is None
        else "Raise `timeout` if it needs longer."
    )
    return SimulatorError(
        f"The simulator failed in all {count:,} of its first runs. The last error was: "
        f"{last.reason}\n{advice}"
    )


def _rows(array: np.ndarray) -> list[Any]:
    """Python's own numbers for scalars, and otherwise arrays that the simulator may write into."""
    return array.tolist() if array.ndim == 1 else list(array.copy())


def _stacked(outcomes: list[Any]) -> dict[Shapes, tuple[list[int], Output]]:
    groups: dict[Shapes, list[int]] = {}
    for row, outcome in enumerate(outcomes):
        if not isinstance(outcome, Failure):
            x, z = outcome
            shapes = x.shape, tuple(sorted([(name, value.shape) for name, value in z.items()]))
            groups.setdefault(shapes, []).append(row)

    def stack(shapes: Shapes, rows: list[int]) -> Output:
        z = {name: np.array([outcomes[row][1][name] for row in rows]) for name, _ in shapes[1]}
        return np.array([outcomes[row][0] for row in rows]), z

    return {shapes: (rows, stack(shapes, rows)) for shapes, rows in groups.items()}
