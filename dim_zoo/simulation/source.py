"""Where the simulations of a fit come from: a simulator, a stored table, or both."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from dim_zoo.simulation.budget import TRIAL_ROWS
from dim_zoo.simulation.prior import Params, Prior
from dim_zoo.simulation.simulator import Simulator
from dim_zoo.simulation.table import Log, Table
from dim_zoo.simulation.threads import one_blas_thread, users_blas_threads
from dim_zoo.simulation.workers import Output


@dataclass
class Source:
    """`log` holds the table and all that has been simulated since the trial."""

    simulator: Simulator | None = None
    table: Table | None = None
    log: Log = field(default_factory=Log)

    @property
    def trial_rows(self) -> int:
        return self.simulator.trial_rows if self.simulator else 0

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """For the length of a fit, whose failed runs are gathered into one warning."""
        reporting = self.simulator.reporting() if self.simulator else contextlib.nullcontext()
        with one_blas_thread(), reporting:
            yield

    def try_out(self, prior: Prior, context: np.ndarray | None, rng: np.random.Generator) -> Output:
        """A few outputs, for data with these covariates. A simulator and a table must agree."""
        table, own, self.log = self.table, None, Log()
        if self.simulator:
            params = prior.to_params(prior.sample(TRIAL_ROWS, rng))
            some = None if context is None else context[rng.integers(len(context), size=TRIAL_ROWS)]
            own = self.simulator.try_out(params, some, rng)
        if table is None:
            assert own is not None
            return own
        own = table.trial(context, own)
        self.log.add(table.params, table.x, table.locals, table.context)
        return own

    def simulate(
        self, params: Params, context: np.ndarray | None, rng: np.random.Generator
    ) -> Output:
        assert self.simulator is not None
        with users_blas_threads():
            x, z = self.simulator(params, context, rng)
        self.log.add(params, x, z, context)
        return x, z
