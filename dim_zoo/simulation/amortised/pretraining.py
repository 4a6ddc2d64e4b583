"""`pretrain`: which head a model gets, and how the amortised one is trained and measured."""

from __future__ import annotations

from typing import Any

import numpy as np

from dim_zoo.inference.seeds import generator
from dim_zoo.simulation.amortised.errors import ErrorMap
from dim_zoo.simulation.amortised.posterior import Amortised
from dim_zoo.simulation.amortised.training import Schedule, start_head, train
from dim_zoo.simulation.budget import STEPS_PER_CALL
from dim_zoo.simulation.experiment import Experiment
from dim_zoo.simulation.heads.encoding import MAX_COLUMNS
from dim_zoo.simulation.proposal import covering

LEAST_SIMULATIONS = 50_000
"""Under a smaller cap the stacked head is the better one, since it is made for few simulations."""
UNBATCHED_SIMULATIONS = 1_000_000
"""The cap for a simulator of one parameter set, if the model has none."""


def suits(model: Any, experiment: Experiment) -> bool:
    """Whether a density of whole rows can be trained. If not, the stacked head is pretrained."""
    plenty = (model.simulations or LEAST_SIMULATIONS) >= LEAST_SIMULATIONS and not experiment.table
    return plenty and experiment.width <= MAX_COLUMNS and model.embedding is None


def amortise(model: Any, experiment: Experiment, steps: int) -> Amortised:
    """Train a head for at most `steps`, on the prior with more of its tails."""
    prior, progress, rng = model.prior, experiment.progress, generator(model.seed, "pretrain")
    cap = model.simulations or (None if model.batched else UNBATCHED_SIMULATIONS)
    schedule = Schedule.plan(steps, model.shapes.x_size, cap and cap - experiment.used)
    draws = prior.sample(16_384, rng)
    region = covering(draws, rng).with_tails(0.2, width=1.5)

    progress.begin("Training", schedule.rows, schedule.calls * STEPS_PER_CALL)
    head = start_head(experiment, region, model.failures == "observed", rng)
    train(head, experiment, region, schedule, rng)
    progress.end()
    progress.begin("Check", schedule.test_rows, 0)
    errors = ErrorMap.measure(head, experiment, region, schedule.test_rows, rng)
    progress.end()

    reach = np.quantile(region.sample(2**16, rng), [2e-4, 1 - 2e-4], axis=0)
    # Towards a bound β grows without end, but the value that the head reads does not.
    reach = np.where(prior.bounded() | prior.discrete, [[-np.inf], [np.inf]], reach)
    tails = np.quantile(draws, [0.002, 0.998], axis=0)
    weights = {weight.name: weight.numpy() for weight in head.weights}
    return Amortised(head.design, weights, region, reach, tails, errors, experiment.used)
