"""A simulator of one parameter set as a function of many rows, with NaN where a run fails."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping

import joblib
import numpy as np

from dim_zoo.simulation.cache import FAILED, SimulationCache, key
from dim_zoo.simulation.failures import FailureCount
from dim_zoo.simulation.pool import on_threads, on_workers
from dim_zoo.simulation.runs import Globals, Runs, Shapes, always_failed, run_rows
from dim_zoo.simulation.time_limit import TimeLimit
from dim_zoo.simulation.watchdog import Failure
from dim_zoo.simulation.workers import BLOCK, Block, Output, SimulatorError, take

BLOCKS_PER_WORKER = 16
"""Enough that workers finish at about the same time."""
STORED_BLOCKS = 256
"""With a cache, the blocks of a request: their files must suit any number of workers."""


class Unbatched:
    """Shares the rows of a request among the workers, and puts their results together."""

    def __init__(
        self, function: Callable, n_jobs: int | None, timeout: float | None, count: FailureCount
    ) -> None:
        self.function, self.n_jobs, self.count = function, n_jobs, count
        self.limit = TimeLimit(timeout)
        self._shapes: Shapes | None = None
        self._seeding = Globals.ALWAYS
        self._failures: dict[int, Failure] = {}  # of the present request, by the row's seed

    def __call__(self, request: Block, cache: SimulationCache | None) -> Output:
        """`(x, locals)` for each row of the request."""
        self._failures = {}
        blocks = self._split(request, stored=cache is not None)
        if cache is None:
            return self._completed(request, self._outputs(blocks, self._all(blocks, self._seeding)))
        outputs = cache.fetch(blocks, self._stream)
        return self._completed(request, [outputs[name] for name in blocks])

    def try_out(self, request: Block) -> Output:
        """The same, learning the shapes and whether the simulator draws from a global generator.

        One that does must run alone in its process. Threads therefore make one run alone, and then
        the rest side by side. If only these draw from a global generator, they are made again.
        """
        self._failures, self._shapes = {}, None
        blocks = self._split(request, stored=False)
        runs: dict[str, Runs] = {}
        rest = dict(blocks)
        if on_threads(self.n_jobs):
            first = next(iter(blocks))
            runs.update(self._run({first: rest.pop(first)}, Globals.ALWAYS, detect=True))
            if not _used_globals(runs):
                runs |= self._all(rest, Globals.NEVER, detect=True)
        if not runs or _used_globals(runs):
            runs |= self._all(rest, Globals.ALWAYS, detect=True)
        self._seeding = Globals.ALWAYS if _used_globals(runs) else Globals.IF_FREE
        return self._completed(request, self._outputs(blocks, runs))

    def _split(self, request: Block, stored: bool) -> dict[str, Block]:
        if stored:
            count = STORED_BLOCKS
        else:
            workers = joblib.effective_n_jobs(self.n_jobs)
            count = 1 if workers == 1 else BLOCKS_PER_WORKER * workers
        size = min(max(request.rows // count, 1), BLOCK)
        blocks = [_part(request, start, size) for start in range(0, request.rows, size)]
        return {key(block) if stored else str(block.seed): block for block in blocks}

    def _run(
        self, blocks: Mapping[str, Block], seeding: Globals, detect: bool = False
    ) -> Iterator[tuple[str, Runs]]:
        """The runs of each block as they finish. A block takes the time limit as it is sent."""
        if not blocks:
            return
        # joblib ends its processes when a request is interrupted, but cannot end its threads.
        cancelled = threading.Event() if on_threads(self.n_jobs) else None
        tasks = (
            joblib.delayed(run_rows)(name, self.function, b, self.limit, seeding, detect, cancelled)
            for name, b in blocks.items()
        )
        try:
            for name, runs in on_workers(tasks, self.n_jobs, stream=True, batch_size=1):
                if runs.longest is not None:
                    self.limit.record_finished(runs.longest)
                for row, failure in runs.failures.items():
                    self._failures[blocks[name].seed + row] = failure
                    if failure.waited is not None:
                        self.limit.record_stopped(failure.waited)
                yield name, runs
        finally:
            if cancelled is not None:
                cancelled.set()

    def _all(
        self, blocks: Mapping[str, Block], seeding: Globals, detect: bool = False
    ) -> dict[str, Runs]:
        """The runs of every block. While none has finished, stopped ones get ever more time."""
        finished: dict[str, Runs] = {}
        while blocks:
            finished.update(self._run(blocks, seeding, detect))
            blocks = {
                name: block
                for name, block in blocks.items()
                if self.limit.longest is None
                and any(map(self._deserves_another_run, finished[name].failures.values()))
            }
        return finished

    def _stream(self, blocks: Mapping[str, Block]) -> Iterator[tuple[str, Output]]:
        for name, runs in self._run(blocks, self._seeding):
            yield name, _filled(runs, blocks[name].rows, self._settled_shapes([runs]))

    def _outputs(self, blocks: Mapping[str, Block], finished: Mapping[str, Runs]) -> list[Output]:
        ordered = [finished[name] for name in blocks]
        shapes = self._settled_shapes(ordered)
        return [_filled(runs, b.rows, shapes) for runs, b in zip(ordered, blocks.values())]

    def _settled_shapes(self, finished: list[Runs]) -> Shapes:
        """Those of the first result that holds a number. A bare NaN says nothing of them."""
        if self._shapes is not None:
            return self._shapes
        results = [item for runs in finished for item in runs.results.items()]
        for shapes, (_, (x, _)) in results:
            if np.isfinite(x).any():
                self._shapes = shapes
                return shapes
        if not results:
            raise always_failed(len(self._failures), self._failures[max(self._failures)])
        return results[0][0]

    def _completed(self, request: Block, outputs: list[Output]) -> Output:
        """Join the blocks, run some failed rows again, and count those that stay failed."""
        x = np.concatenate([x for x, _ in outputs])
        z = {name: np.concatenate([z[name] for _, z in outputs]) for name in outputs[0][1]}
        while again := {
            str(row): _part(request, row, 1)
            for row in np.flatnonzero(z[FAILED]).tolist()
            if self._deserves_another_run(self._failures.get(request.seed + row))
        }:
            for name, (new_x, new_z) in self._stream(again):
                x[int(name)] = new_x[0]
                for local, values in z.items():
                    values[int(name)] = new_z[local][0]
        failed = np.flatnonzero(z.pop(FAILED)).tolist()
        self.count.add(request.rows, [self._failures[request.seed + row] for row in failed])
        return x, z

    def _deserves_another_run(self, failure: Failure | None) -> bool:
        """A failure that came from the cache (None) does, and one from too short a limit."""
        if failure is None:
            return True
        return failure.waited is not None and self.limit.was_too_short(failure.waited)


def _used_globals(finished: Mapping[str, Runs]) -> bool:
    return any(runs.used_globals for runs in finished.values())


def _part(request: Block, start: int, size: int) -> Block:
    rows = slice(start, start + size)
    return Block(*take(request.params, request.context, rows), request.seed + start)


def _filled(runs: Runs, rows: int, shapes: Shapes) -> Output:
    """A block's output, with NaN in the rows without a result, and its failures under `FAILED`."""
    x = np.full((rows, *shapes[0]), np.nan)
    z = {name: np.full((rows, *shape), np.nan) for name, shape in shapes[1]}
    for found, (index, (some_x, some_z)) in runs.results.items():
        if found == shapes:
            x[index] = some_x
            for name, values in some_z.items():
                z[name][index] = values
        elif np.isfinite(some_x).any():
            raise SimulatorError(
                f"The simulator's results must keep one shape, but it returned {_text(shapes)} and "
                f"then {_text(found)}. Summarise or pad them, and return NaN where a run fails."
            )
    failed = np.zeros(rows, bool)
    failed[list(runs.failures)] = True
    return x, z | {FAILED: failed}


def _text(shapes: Shapes) -> str:
    return f"x of shape {shapes[0]}" + (f" with locals {dict(shapes[1])}" if shapes[1] else "")
