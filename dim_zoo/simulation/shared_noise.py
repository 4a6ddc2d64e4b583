"""The test that a simulator draws its noise afresh for each row of a batch.

Three rows of parameters are each simulated twice in one call, and the call is repeated with new
seeds. A number with noise of its own soon differs between such twins. A deterministic or constant
one never differs at all. Only a shared draw makes twins always agree while the calls disagree.

A discrete output can do that by chance. The chance that a twin repeats a value is estimated by the
value's frequency over the calls, and the simulator is refused only once the product of these
chances is negligible. A shared draw that is added to a row's own noise is not seen.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from dim_zoo.simulation.workers import Output, SimulatorError

PAIRS = 3
MAX_CALLS = 10
LOG_CHANCE = -11.0
"""With this, fewer than one sound simulator in 100,000 is refused."""


def refuse_shared_noise(simulate: Callable[[np.ndarray], Output], trial: Output) -> None:
    """Raise if noise is shared. `simulate(index)` runs those rows of the `trial` in one call."""
    worked = np.isfinite(trial[0].reshape(len(trial[0]), -1)).mean(1)
    index = np.repeat(np.argsort(-worked, kind="stable")[:PAIRS], 2)
    whole = (np.round(flat := _flat(trial)) == flat).all(0)
    suspect = np.ones(len(whole), bool)
    calls: list[np.ndarray] = []
    while len(calls) < MAX_CALLS:
        twins = _flat(simulate(index))
        calls.append(twins[::2])
        suspect &= (twins[::2] == twins[1::2]).all(0)
        if not suspect[whole].all():
            suspect &= ~whole  # among many counts, some would go on agreeing for many calls
        values = np.stack(calls)[..., suspect]
        log_chance = np.log((values[:, None] == values).mean(0)).sum((0, 1))
        if (log_chance < LOG_CHANCE).any():
            raise SimulatorError(
                "The simulator shares one draw of noise between the rows of a batch: rows with "
                f"equal params get equal {_name(trial, suspect.nonzero()[0][log_chance.argmin()])}"
                " within a call, and other values in the next call. Draw noise for each row, as in "
                "`rng.normal(size=len(mean))` or `rng.normal(mean, spread)`, not `rng.normal()`. "
                "A Python function of one parameter set needs `batched=False` instead."
            )
        patience = 3 if suspect.all() else 2
        if not suspect.any() or (len(calls) >= patience and not log_chance.any()):
            return


def _flat(output: Output) -> np.ndarray:
    """All of a row's numbers side by side, with failures as one value that equals itself."""
    x, z = output
    parts = [part.reshape(len(x), -1) for part in (x, *(z[name] for name in sorted(z)))]
    return np.nan_to_num(np.hstack(parts).astype(np.float64), nan=np.finfo(np.float64).max)


def _name(output: Output, column: int) -> str:
    """What a column of `_flat` belongs to."""
    x, z = output
    names = ["x", *sorted(z)]
    ends = np.cumsum([x[0].size, *(z[name][0].size for name in names[1:])])
    return f"values of `{names[np.searchsorted(ends, column, 'right')]}`"
