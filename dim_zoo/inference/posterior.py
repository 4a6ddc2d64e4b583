"""The posterior that a head, and its calibration, define; and the walk that calibrates it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dim_zoo.inference.budget import Budget
from dim_zoo.inference.calibration import Calibration, Stage, calibrate
from dim_zoo.inference.experiment import Experiment
from dim_zoo.inference.head import FactorisedHead
from dim_zoo.inference.mixture import Mixture, fit_mixture
from dim_zoo.inference.polynomials import Points, inverse_root
from dim_zoo.layers.embeddings import E
from dim_zoo.inference.prior import Prior
from dim_zoo.inference.sampler import LogDensity, anneal
from dim_zoo.inference.survival import Survival, fit_survival

Features = Callable[[np.ndarray], np.ndarray]

PARTICLES = 1024
POOL = 16_384


@dataclass
class Likelihood:
    """Σ_n r(x_n, β), from the head, its calibration and the chance that a simulation works.

    Nothing is known about β outside `region`, where nothing was simulated, so it is left out.
    """

    mean_features: np.ndarray
    region: Mixture
    survival: Survival | None
    head_observations: float
    calibration: Calibration | None = None
    calibrated_observations: float = 0.0

    @property
    def observations(self) -> float:
        return self.head_observations + self.calibrated_observations

    def posterior(self, prior: Prior, head: FactorisedHead, jacobian: bool = True) -> LogDensity:
        """The log posterior density of β, up to a constant."""
        by_head = head.mean_log_ratio(self.mean_features)

        def log_density(beta: np.ndarray) -> np.ndarray:
            values, total = prior.at(beta, jacobian)
            points = Points(beta, values)
            with np.errstate(all="ignore"):
                if self.head_observations:
                    total += self.head_observations * by_head(beta)
                if self.calibration:
                    total += self.calibrated_observations * self.calibration(points)
                if self.survival:
                    total += self.observations * self.survival(points)
            return np.where(self.region.covers(beta) & np.isfinite(total), total, -np.inf)

        return log_density

    def sample(
        self, prior: Prior, head: FactorisedHead, n: int, rng: np.random.Generator
    ) -> np.ndarray:
        """`n` draws of β."""
        return anneal(self.region, self.posterior(prior, head), n, rng)


def particle_count(size: int) -> int:
    """Enough particles to fit a covariance to `size` parameters."""
    return max(PARTICLES, 100 * size)


def calibrated(
    likelihood: Likelihood,
    head: FactorisedHead,
    features: Features,
    experiment: Experiment,
    budget: Budget,
    count_failures: bool,
    rng: np.random.Generator,
    progress: Callable[[int, int], None],
) -> list[Likelihood]:
    """Walk the number of observations up to N, simulating at each step from the last posterior.

    Returns the likelihood at every step, from the head's own to the one for all N.
    """
    prior, plan = experiment.prior, budget.stages(experiment.used)
    stages: list[Stage] = []
    outcomes: list[tuple[Points, np.ndarray, np.ndarray]] = []
    before, total = experiment.used, sum(rows for _, rows in plan)
    current = dataclasses.replace(likelihood, head_observations=plan[0][0])
    steps = [likelihood]
    for i, (n, rows) in enumerate(plan):
        particles = current.sample(prior, head, particle_count(prior.size), rng)
        local = fit_mixture(particles, rng)
        design = particles[: max(min(max(384, 30 * prior.size), rows // 5), 1)]
        if experiment.failed:  # look beyond the edge too, or it would never be found more exactly
            design[::4] = local.with_tails(0.5).sample(len(design[::4]), rng)
        points, repeats = Points(design, prior.at(design)[0]), rows // len(design)
        if i == 0:
            pilot = experiment.run(design, rng, max(min(repeats // 8, 4096 // len(design)), 1))
            repeats -= len(pilot.rows) // len(design)
            features = _bounded(features, pilot.rows[pilot.worked], experiment)
        stage = _simulate_stage(
            n,
            points,
            repeats,
            features,
            experiment,
            rng,
            lambda: progress(experiment.used - before, total),
        )
        outcomes.append((points, stage.counts, np.full(len(points), repeats)))
        if np.count_nonzero(stage.counts) > prior.size + 1:
            some = stage.counts > 0
            stages.append(
                dataclasses.replace(
                    stage, points=points[some], counts=stage.counts[some], means=stage.means[some]
                )
            )
        if not stages:
            raise RuntimeError(
                "Too few simulations near the posterior worked to calibrate it: "
                f"{stage.counts.sum()} of {rows}. Allow more `simulations`, or mend the failures."
            )
        survival = None
        if count_failures:
            places, worked, tried = zip(*outcomes, strict=True)
            survival = fit_survival(
                Points.join(list(places)), np.concatenate(worked), np.concatenate(tried), local
            )
        last = i == len(plan) - 1
        n = budget.observations if last else plan[i + 1][0]
        share = budget.calibrated if last else 1.0
        calibration = calibrate(stages, local, n, rng if last else None)
        current = Likelihood(
            likelihood.mean_features,
            local.with_tails(0.3, width=1.6),
            survival,
            (1 - share) * likelihood.head_observations,
            calibration,
            share * n,
        )
        steps.append(current)
    return steps


def _bounded(features: Features, pilot: np.ndarray, experiment: Experiment) -> Features:
    """`features`, whitened, with outliers pulled in, and relative to their mean over the data.

    A network's features can be huge where it has seldom been trained, and a few such rows would
    swamp every mean and covariance.
    """
    sample = features(pilot).astype(np.float64)
    centre, covariance = sample.mean(0), np.cov(sample.T)
    sizes = np.diag(covariance)
    floor = (10.0**-E("HF", 4) + (len(sizes) / len(sample)) ** 3) * (sizes + 1e-2 * sizes.mean()) + 1e-12
    white = inverse_root(covariance + np.diag(floor), 0)
    limit = E("HC", 4) * max(np.trace(white.T @ covariance @ white), 4)
    centre, white = centre.astype(np.float32), white.astype(np.float32)

    def pulled_in(rows: np.ndarray) -> np.ndarray:
        z = (features(rows) - centre) @ white
        z *= np.sqrt(limit / np.maximum(np.einsum("bk,bk->b", z, z), limit), dtype=np.float32)[:, None]
        return z

    observed = experiment.observed_mean(pulled_in).astype(np.float32)
    return lambda rows: pulled_in(rows) - observed


def widened(steps: list[Likelihood], factor: float) -> Likelihood:
    """The last step of a walk, as if of `factor` times fewer observations, but of one at least."""
    n = max(steps[-1].observations / factor, min(steps[-1].observations, 1))
    # A step was calibrated on a design about twice as wide as its own posterior.
    head, *calibrated = steps
    step = next((step for step in calibrated[:-1] if n <= step.observations < 0.5 * steps[-1].observations), steps[-1])
    step = head if n < step.observations / 8 else step
    share = n / step.observations if factor > 1 else 1.0
    return dataclasses.replace(
        step,
        head_observations=share * step.head_observations,
        calibrated_observations=share * step.calibrated_observations,
    )


def _simulate_stage(
    n: float,
    points: Points,
    repeats: int,
    features: Features,
    experiment: Experiment,
    rng: np.random.Generator,
    progress: Callable[[], None],
) -> Stage:
    """Stream `repeats` simulations at each point, and keep their means and a small pool."""
    size = len(points)
    per_wave = max(min(experiment.wave // size, repeats), 4 if repeats >= 4 else 1)
    sums, scatter, freedom, counts, pool = 0.0, 0.0, 0, np.zeros(size, int), []
    for done in range(0, repeats, per_wave):
        m = min(per_wave, repeats - done)
        trials = experiment.run(points.beta, rng, m)
        worked = trials.worked.reshape(size, m)
        wave = features(trials.rows).reshape(size, m, -1)
        wave[~worked] = 0
        wave_sums, wave_counts = wave.sum(1), worked.sum(1)
        sums, counts = sums + wave_sums.astype(np.float64), counts + wave_counts
        if freedom < 4 * POOL:
            if sum(map(len, pool)) < POOL:
                few = slice(-(-4 * POOL // size))
                pool.append(wave[:, few][worked[:, few]])
            wave -= (wave_sums / np.maximum(wave_counts, 1)[:, None]).astype(np.float32)[:, None]
            wave[~worked] = 0
            residuals = wave.reshape(size * m, -1).astype(np.float64)
            scatter = scatter + residuals.T @ residuals
            freedom += int(np.maximum(wave_counts - 1, 0).sum())
        progress()
    means = np.asarray(sums) / np.maximum(counts, 1)[:, None]
    return Stage(n, points, counts, means, np.asarray(scatter) / max(freedom, 1), np.vstack(pool))
