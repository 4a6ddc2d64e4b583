"""q(β) as the answer of a fit, for a user who has chosen its family.

q starts at the maximum-likelihood fit to draws of the corrected head, which holds every mode, and
is then trained by the KL-ratio objective against that head. Calibration has no gradient in β, so
the objective's gradient is taken in its score-function form,

    ∇ KL(q ‖ p) = Cov_q[log q − log p, ∇ log q],

whose noise vanishes as q nears p (Richter et al., 2020).
"""

from __future__ import annotations

import warnings

import numpy as np

from dim_zoo.inference.tracing import traced
from dim_zoo.simulation.families import Gaussian
from dim_zoo.simulation.heads.reader import HeadReader
from dim_zoo.simulation.result import Result
from dim_zoo.simulation.settings import ANSWER_LOSS, ANSWER_SHARE, SURPRISE
from dim_zoo.simulation.smc import LogDensity, effective_share

START_DRAWS, STEPS, DRAWS, RATE = 8192, 100, 256, 4e-3


def fit_answer(
    q: Gaussian, family: str, result: Result, head: HeadReader, rng: np.random.Generator
) -> None:
    """Fit q to the posterior in `result`, and warn if its family cannot take that shape."""
    if family == "point":
        q.move_to(result.particles)
        q.centre.assign(result.mode(head))
        return
    draws, target = result.draws(START_DRAWS, head, rng), result.likelihood.posterior(head)
    q.fit_to(draws, rng)
    # The objective would give a mean field the conditional widths, which are too small.
    if family != "mean_field":
        train(q, target, draws, rng)
    beta, log_q = q.sample(4096, rng)
    if not (share := effective_share(target(beta) - log_q)) >= ANSWER_SHARE:
        warnings.warn(
            f"posterior={family!r} cannot take the posterior's shape: only {share:.0%} of its "
            "draws count as exact ones. Use posterior='auto'.",
            stacklevel=6,
        )


def train(q: Gaussian, target: LogDensity, draws: np.ndarray, rng: np.random.Generator) -> None:
    """Minimise KL(q ‖ target), unless that makes q abandon a part of its `draws`."""
    draw, step = traced(q.draw), q.descent(RATE, STEPS)
    start, covered = q.get_weights(), np.mean(q.log_prob(draws))
    for _ in range(STEPS):
        beta, log_q = (a.numpy() for a in draw(rng.standard_normal((DRAWS, q.size), np.float32)))
        gaps = log_q - target(beta)
        gaps = np.minimum(gaps, gaps.min() + 2 * SURPRISE)  # it is infinite outside the region
        step(beta, gaps - gaps.mean())
    if not np.mean(q.log_prob(draws)) > covered - ANSWER_LOSS:
        q.set_weights(start)
