"""Simulations kept on disk as arrays, and reused only while the simulator still gives them.

A simulator's source says nothing of the globals, files and programs that it reads, so it is known
by its behaviour alone. Its trial run names a folder, and whenever stored blocks are about to be
reused, a sample of them is simulated again and must come out the same to the last bit.

The sample is 8 √S of the S rows found so far in a fit, and at least one block of each request.
S simulations of a 0/1 output place its mean to within about 1 / √S. A change to that share of the
rows escapes such a sample with probability exp(−8).
"""

from __future__ import annotations

import hashlib
import math
import tempfile
import warnings
import zipfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np

from dim_zoo.simulation.workers import Block, Output

SAMPLE_FACTOR = 8

FAILED = "<failed>"
"""Among the locals of an unbatched simulator's block, marks the runs that raised or hung."""

Run = Callable[[Mapping[str, Block]], Iterable[tuple[str, Output]]]
"""Simulates named blocks, and gives each name with its output as soon as that is ready."""


class SimulationCache:
    """The stored blocks of the simulator whose trial run gave `trial`.

    Only the calling process reads and writes them, so workers need no shared disk. Every block
    that is simulated again is one that was asked for, so checking adds no rows to a request.
    """

    def __init__(self, root: Path, trial: Output) -> None:
        self.folder = root / f"simulator-{_digest(_arrays(trial))}"
        self._found = self._confirmed = 0

    def fetch(self, blocks: Mapping[str, Block], run: Run) -> dict[str, Output]:
        """The output of each block, by its `key`: from the folder if it is there, or from `run`."""
        found = {key: self._read(key, block.rows) for key, block in blocks.items()}
        stored = {key: output for key, output in found.items() if output is not None}
        fresh = dict(run({key: blocks[key] for key in self._sample(stored)}))
        if _agree(fresh, stored):
            self._found += _rows(stored.values())
            self._confirmed += _rows(fresh.values())
            outputs = stored
        else:
            self._discard()
            outputs = fresh
            for key, output in fresh.items():
                self._write(key, output)
        for key, output in run({key: b for key, b in blocks.items() if key not in outputs}):
            self._write(key, output)
            outputs[key] = output
        return outputs

    def _sample(self, stored: Mapping[str, Output]) -> list[str]:
        """The blocks to simulate again. Keys are hashes, so their order is a random one."""
        wanted = SAMPLE_FACTOR * math.sqrt(self._found + _rows(stored.values())) - self._confirmed
        sample = []
        for key in sorted(stored):
            sample.append(key)
            wanted -= len(stored[key][0])
            if wanted <= 0:
                break
        return sample

    def _discard(self) -> None:
        for path in self.folder.glob("*.npz"):
            path.unlink(missing_ok=True)
        if unchecked := self._found - self._confirmed:
            warnings.warn(
                f"The simulator no longer gives the simulations in {self.folder}, so they have "
                f"been deleted. {unchecked:,} of them had been reused before the change showed. "
                "Fit again for a result that rests on none of them.",
                stacklevel=2,
            )
        self._found = self._confirmed = 0

    def _read(self, key: str, rows: int) -> Output | None:
        """A stored block, or None if its file is absent or damaged."""
        try:
            with open(self.folder / f"{key}.npz", "rb") as file:
                arrays = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):
            return None
        if "x" not in arrays or any(np.shape(array)[:1] != (rows,) for array in arrays.values()):
            return None
        return arrays.pop("x"), {name.removeprefix("z."): z for name, z in arrays.items()}

    def _write(self, key: str, output: Output) -> None:
        """Store a block whole or not at all. A full disk does not end the fit."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
                partial = Path(scratch, f"{key}.npz")
                np.savez(partial, **_arrays(output))  # type: ignore[arg-type]
                partial.replace(self.folder / partial.name)
        except OSError as error:
            warnings.warn(
                f"Simulations could not be stored in {self.folder} ({error.strerror}), so a later "
                "fit will have to run them again.",
                stacklevel=2,
            )


def key(block: Block) -> str:
    """A name that depends on all of a block's arguments."""
    arrays = {f"params.{name}": value for name, value in block.params.items()}
    if block.context is not None:
        arrays["context"] = block.context
    return _digest(arrays | {"seed": np.array(block.seed, np.int64)})


def require_writable(root: Path) -> None:
    """Make the cache's folder, or say why it cannot be used before anything is simulated."""
    try:
        root.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=root).close()
    except OSError as error:
        raise ValueError(
            f"`cache` must be a folder that can be written to, but {root} is not "
            f"({error.strerror}). Choose another."
        ) from None


def _agree(fresh: Mapping[str, Output], stored: Mapping[str, Output]) -> bool:
    """Whether blocks that were simulated again came out as they were stored.

    A run can fail by accident, so a row that failed either time is not compared. Accidents strike
    both times alike, and three standard deviations more of them now count as a change.
    """
    only_now = only_then = 0
    for key, output in fresh.items():
        pair = output, stored[key]
        now, then = (z.get(FAILED, np.zeros(len(x), bool)) for x, z in pair)
        worked = ~(now | then)
        if len({_digest({k: v[worked] for k, v in _arrays(one).items()}) for one in pair}) > 1:
            return False
        only_now += int((now & ~then).sum())
        only_then += int((then & ~now).sum())
    return only_now - only_then <= 3 * math.sqrt(only_now + only_then)


def _arrays(output: Output) -> dict[str, np.ndarray]:
    return {"x": output[0]} | {f"z.{name}": z for name, z in output[1].items()}


def _rows(outputs: Iterable[Output]) -> int:
    return sum(len(x) for x, _ in outputs)


def _digest(arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()[:24]
