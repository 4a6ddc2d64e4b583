"""A reference problem as a `SimulatorModel` that sees only its black-box simulator."""

import numpy as np
from tensorflow_probability import distributions as tfd

from benchmarks.problems import Problem
from dim_zoo import SimulatorModel


def build(problem: Problem, **options) -> SimulatorModel:
    prior = {"beta": tfd.Normal(problem.prior_mean, problem.prior_sd)}
    return SimulatorModel(
        lambda params, rng: problem.simulate(params["beta"], rng), prior, **options
    )


def draw(model: SimulatorModel, n: int) -> np.ndarray:
    """Posterior draws `[n, d]`, in the order of the problem's names."""
    return model.sample_posterior(n)["beta"]
