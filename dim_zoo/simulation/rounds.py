"""The one round loop: simulate from a proposal, train, and propose again. An epoch is a round."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

from dim_zoo.inference.implicit_model import Run
from dim_zoo.inference.seeds import Seeds
from dim_zoo.inference.step import Batch, Logs
from dim_zoo.simulation.budget import Budget, Plan
from dim_zoo.simulation.direct.result import Drawn
from dim_zoo.simulation.experiment import Experiment
from dim_zoo.simulation.heads.encoding import Encoded
from dim_zoo.simulation.heads.stack import PARTS
from dim_zoo.simulation.mixture import Mixture, covering
from dim_zoo.simulation.posterior import particle_count
from dim_zoo.simulation.result import Result
from dim_zoo.simulation.settings import MEMBERS
from dim_zoo.simulation.survival import Survival

PILOT_ROWS = 512
"""The first simulations show a simulator that always fails, before the rest are paid for."""


@dataclass
class Simulations:
    """Flat rows `[B, D]`, their β, whether each worked, its fold, and the law of the β."""

    rows: np.ndarray
    beta: np.ndarray
    worked: np.ndarray
    fold: np.ndarray
    proposal: Mixture

    def __len__(self) -> int:
        return len(self.rows)

    def some(self, rng: np.random.Generator) -> Simulations:
        """A few thousand of those that worked, at random."""
        index = rng.permutation(np.flatnonzero(self.worked))
        index = index[: np.clip(2**20 // self.rows.shape[1], 128, 8192)]
        arrays = self.rows, self.beta, self.worked, self.fold
        rows, beta, worked, fold = (array[index] for array in arrays)
        return Simulations(rows, beta, worked, fold, self.proposal)

    @staticmethod
    def join(parts: list[Simulations]) -> Simulations:
        """All the simulations."""
        if len(parts) == 1:
            return parts[0]
        arrays = zip(*((part.rows, part.beta, part.worked, part.fold) for part in parts))
        proposal = Mixture.join([part.proposal for part in parts], [len(part) for part in parts])
        rows, beta, worked, fold = map(np.concatenate, arrays)
        return Simulations(rows, beta, worked, fold, proposal)


@dataclass
class Round:
    """The state after a round."""

    encoding: Any  # the head's `Encoding` or `SeriesDesign`; None for a known density
    region: Mixture  # where the head was trained
    survival: Survival | None
    proposal: Mixture  # where the next round simulates
    settled: bool = False  # whether the proposal has stopped shrinking and moving
    error: float = 0.0  # see `posterior.head_error`
    head_loss: float = 0.0  # the contrastive loss on held-out simulations
    efficiency: float = 1.0  # the information in the parts that were kept, over that in all
    used: int = 0
    failed: int = 0
    rows: int = 0  # how many rows of a stored table were near enough to train on
    particles: np.ndarray | None = None  # under a known density, draws of the posterior
    solutions: int = 0  # and how often the equations were solved for them


@dataclass
class FitRecord:
    """All that a simulator model keeps besides its weights."""

    rounds: list[Round] = field(default_factory=list)
    pool: list[Simulations] = field(default_factory=list)  # under a cap, they serve later rounds
    pretrained: Round | None = None  # set while the head is one trained on the whole prior
    has_locals: bool = False
    trial_rows: int = 0
    result: Any = None  # a `Result`, or a `Drawn` one
    amortised: Any = None  # the `Amortised` head that `pretrain` made
    reserve: Simulations | None = None  # some that a pretrained stack was trained on
    steps: Any = None  # the `RowFormat` of a series' steps, which fixes the sizes of its head


@dataclass(frozen=True)
class HeadSteps:
    """Which parts of a stacked head its steps train, on how many rows, and whether under XLA."""

    parts: tuple[str, ...] = PARTS
    rows: int = 320
    xla: bool = False


def split_batch(batch: Batch) -> tuple[Any, ...]:
    """A `TrainingSet`'s batch, with the observed and the simulated rows each as one `Encoded`."""
    return Encoded(*batch[:3]), batch[3], Encoded(*batch[4:7]), *batch[7:]


class Strategy:
    """An algorithm, for one fit of `model`. It says what a round does, and how the fit ends."""

    rounds: int
    batch_size: int
    learning_rate: float
    stacked: bool
    """Whether the head is the whole stack, or its classifier alone."""

    def __init__(self, model: Any, experiment: Experiment, budget: Budget) -> None:
        self.model, self.experiment, self.budget = model, experiment, budget
        self.prior, self.record = experiment.prior, model.record.value

    @staticmethod
    def head_loss(model: Any, batch: Batch, training: bool) -> tf.Tensor:
        raise NotImplementedError

    @staticmethod
    def variational_loss(model: Any, observed: Encoded, baseline: tf.Tensor, seeds: Seeds) -> Logs:
        raise NotImplementedError

    def plan(self, epoch: int, run: Run, rng: np.random.Generator) -> tuple[Mixture, Plan]:
        """Where this round simulates, and how much it spends."""
        raise NotImplementedError

    def train(
        self, new: Simulations | None, plan: Plan, run: Run, rng: np.random.Generator
    ) -> tuple[Round, dict[str, float]]:
        """Train the head and q. `new` is None once the cap has been spent."""
        raise NotImplementedError

    def finish(self, rng: np.random.Generator) -> Result | Drawn:
        """The posterior, and the checks on it."""
        raise NotImplementedError

    def run_round(self, epoch: int, run: Run, rng: np.random.Generator) -> dict[str, float]:
        """One round; returns its logs."""
        model = self.model
        proposal, plan = self.plan(epoch, run, rng)
        model.progress.begin(f"Round {epoch + 1}", plan.simulations_left, plan.steps_left)
        new = self.simulate(proposal, plan.rows, rng) if plan.rows else None
        state, logs = self.train(new, plan, run, rng)
        self.keep(state, run.automatic and plan.last, state.proposal.sample(256, rng))
        return logs

    def keep(self, state: Round, last: bool, estimates: np.ndarray) -> None:
        """End a round, and show these draws of β."""
        model = self.model
        state.used, state.failed = self.experiment.used, self.experiment.failed
        self.record.rounds[int(model.round.numpy()) :] = [state]
        model.round.assign_add(1)
        model.stop_training |= last
        model.progress.end(self.prior, estimates)

    def prior_proposal(self, rng: np.random.Generator) -> Mixture:
        """A mixture that is close to the prior, and has a density that is known exactly."""
        draws = self.prior.sample(4 * particle_count(self.prior.size), rng)
        return covering(draws, rng).with_tails(width=1.3)

    def simulate(self, proposal: Mixture, count: int, rng: np.random.Generator) -> Simulations:
        """`count` simulations at draws of `proposal`."""
        beta = proposal.sample(count, rng)
        pilot = 0 if self.experiment.used > self.record.trial_rows else PILOT_ROWS
        parts = [self.experiment.run(beta[:pilot], rng)] if pilot else []
        if parts and not parts[0].worked.any():
            raise RuntimeError(
                f"The simulator gave NaN or infinity in all {len(beta[:pilot])} of its first "
                "simulations. Check it, and that the prior keeps to values where it works."
            )
        wave = self.experiment.wave
        parts += [self.experiment.run(beta[i : i + wave], rng) for i in range(pilot, count, wave)]
        rows, worked = map(np.concatenate, zip(*((part.rows, part.worked) for part in parts)))
        return Simulations(rows, beta, worked, np.cumsum(worked) % MEMBERS, proposal)


def require_enough(simulations: Simulations) -> None:
    """Refuse to train on simulations that nearly all failed."""
    if simulations.worked.sum() < 4 * MEMBERS:
        raise RuntimeError(
            f"Only {simulations.worked.sum()} of {len(simulations)} simulations in a round were "
            "finite. Narrow the prior to values where the simulator works, or allow more "
            "simulations."
        )
