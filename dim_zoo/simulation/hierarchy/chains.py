"""Metropolis steps that turn draws of q into draws of a hierarchy's posterior under the head.

One iteration moves every group given φ; then φ with the groups' standardised z held, which carries
them along; then φ with their β held, which needs no likelihood. The last two are the interweaving
of Yu and Meng (2011).
"""

from __future__ import annotations

import functools
from dataclasses import dataclass, fields

import numpy as np
import tensorflow as tf
from numpy.random import Generator

from dim_zoo.inference.tracing import traced
from dim_zoo.simulation.hierarchy.guide import Guide
from dim_zoo.simulation.hierarchy.joint import Joint
from dim_zoo.simulation.mixture import fit_gaussian

CHAINS, KEPT = 32, 64
"""So many chains, and so many draws from each."""
STAGES = (6, 8, 16, 64, 128, 256, 512)
"""Iterations. Each stage sets the proposals of the next, until one has enough effective draws."""
EFFECTIVE_DRAWS, DRIFT = 300, 0.3
"""Its two halves must also agree to within this many standard deviations."""
FREEDOM, JUMPS = 6, 0.7
"""This share of the proposals are fresh draws of a Student's t, and the rest a random walk."""


@dataclass
class Sample:
    """Draws of φ `[n, h]` and of β `[n, G, d]`, and the least effective number among φ."""

    phi: np.ndarray
    beta: np.ndarray
    effective_draws: float
    converged: bool


@dataclass
class State:
    """For each group and chain: z, its own numbers, all of β, and the terms of its log density."""

    z: np.ndarray
    own: np.ndarray
    beta: np.ndarray
    volume: np.ndarray
    priors: np.ndarray
    ratios: np.ndarray

    @property
    def total(self) -> np.ndarray:
        return self.volume + self.priors + self.ratios

    def take(self, new: State, accepted: np.ndarray) -> None:
        accepted = np.broadcast_to(accepted, self.volume.shape)
        for field in fields(self):
            getattr(self, field.name)[accepted] = getattr(new, field.name)[accepted]


class Chains:
    """They start at draws of q."""

    def __init__(self, joint: Joint, guide: Guide, rng: Generator) -> None:
        self.joint, self.guide, self.rng = joint, guide, rng
        blocks, population = joint.study.blocks, joint.population
        summed = joint.head.summed(blocks, CHAINS, joint.study.xla)
        self._ratios = functools.partial(summed, sets=blocks.group, some=np.arange(len(blocks)))
        self._errors = joint.head_errors(CHAINS, rng)
        self._place, self._standardise, self._priors, self._views = (
            traced(f) for f in (self._trace_place, self._trace_z, self._trace_priors, joint.views)
        )
        self.centre, self.root = (a.numpy() for a in guide.gaussian())
        self.unshared = ~population.prior.numbers_of(population.shared)
        self.phi = self.centre + rng.standard_normal((CHAINS, len(self.centre))) @ self.root.T
        z = rng.standard_normal((len(joint), CHAINS, len(population.own)))
        self.prior, self.state = self._at(self.phi, z)

    def run(self) -> Sample:
        for length in STAGES:
            trace, kept = [], []
            for i in range(length):
                self.iterate()
                trace.append(self.phi.copy())
                if length >= KEPT and i % (length // KEPT) == 0:
                    kept.append((trace[-1], self.state.beta.swapaxes(0, 1).astype(np.float32)))
            first, last = np.split(np.vstack(trace), 2)
            frame = fit_gaussian(last)
            self.centre, self.root = frame.means[0], frame.roots[0]
            if kept:
                effective = _effective_draws(np.array(trace))
                drift = np.max(np.abs(first.mean(0) - last.mean(0)) / (last.std(0) + 1e-300))
                if converged := bool(effective >= EFFECTIVE_DRAWS and drift < DRIFT):
                    break
        phi, beta = map(np.concatenate, zip(*kept))
        return Sample(phi, beta, effective, converged)

    def iterate(self) -> None:
        with np.errstate(invalid="ignore"):  # a chain may start where the density is zero
            self._move_groups()
            self._move_together()
            if self.unshared.any():
                self._move_population()

    def _move_groups(self) -> None:
        z, hastings = self._propose(self.state.z)
        new = self._at(self.phi, z)[1]
        self.state.take(new, self._accept(new.total + hastings, self.state.total))

    def _move_together(self) -> None:
        white, hastings = self._propose(np.linalg.solve(self.root, (self.phi - self.centre).T).T)
        phi = self.centre + white @ self.root.T
        prior, new = self._at(phi, self.state.z)
        now = self.prior + self.state.total.sum(0)
        accepted = self._accept(prior + new.total.sum(0) + hastings, now)
        self.phi[accepted], self.prior[accepted] = phi[accepted], prior[accepted]
        self.state.take(new, accepted)

    def _move_population(self) -> None:
        state, size = self.state, self.unshared.sum()
        for _ in range(4):
            steps = self.rng.standard_normal(self.phi.shape) @ self.root.T * self.unshared
            phi = self.phi + steps * np.exp(self.rng.uniform(-1, 1, (CHAINS, 1))) / size**0.5
            prior, priors = (_finite(a) for a in self._priors(phi, state.own)[:2])
            accepted = self._accept(prior + priors.sum(0), self.prior + state.priors.sum(0))
            self.phi[accepted], self.prior[accepted] = phi[accepted], prior[accepted]
            state.priors[:, accepted] = priors[:, accepted]
        state.z, state.volume = map(np.array, self._standardise(self.phi, state.own))

    def _propose(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """New points for nearly standard Normal ones, and the log of the Hastings ratio."""
        rng, size, each = self.rng, z.shape[-1], (*z.shape[:-1], 1)
        noise, jump = rng.standard_normal(z.shape), rng.random(each) < JUMPS
        fresh = noise / np.sqrt(rng.chisquare(FREEDOM, each) / FREEDOM)
        new = np.where(jump, fresh, z + noise * np.exp(rng.uniform(-1.5, 1, each)) / size**0.5)
        old_tail, new_tail = (np.log1p(np.sum(a**2, -1) / FREEDOM) for a in (z, new))
        return new, jump[..., 0] * (FREEDOM + size) / 2 * (new_tail - old_tail)

    def _accept(self, new: np.ndarray, old: np.ndarray) -> np.ndarray:
        return (new - old > -self.rng.exponential(size=new.shape)) | np.isneginf(old)

    def _at(self, phi: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, State]:
        own, volume = self._place(phi, z)
        prior, priors, beta = self._priors(phi, own)
        ratios = self.joint.powers[:, None] * self._ratios(self._views(beta + self._errors))
        state = State(
            z.copy(), np.array(own), np.array(beta), _finite(volume), _finite(priors), ratios
        )
        return _finite(prior), state

    def _trace_place(self, phi: tf.Tensor, z: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        frame = self.guide.frame(self.joint, phi, tf.range(len(self.joint)))
        return frame.place(z), frame.log_volume

    def _trace_z(self, phi: tf.Tensor, own: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        frame = self.guide.frame(self.joint, phi, tf.range(len(self.joint)))
        return frame.standardise(own), frame.log_volume

    def _trace_priors(self, phi: tf.Tensor, own: tf.Tensor) -> tuple[tf.Tensor, ...]:
        population = self.joint.population
        prior, priors, beta, values = self.joint.log_priors(phi, own)
        trained = tf.reduce_all((population.reach[0] <= beta) & (beta <= population.reach[1]), 2)
        prior = tf.where(population.excess(values) == 0, prior, -np.inf)
        return prior, tf.where(trained, priors, -np.inf), beta


def _finite(log_density: tf.Tensor) -> np.ndarray:
    values = log_density.numpy()
    return np.where(np.isfinite(values), values, -np.inf)


def _effective_draws(trace: np.ndarray) -> float:
    """The least in `[iterations, chains, ·]`, whose chains differ by the head's error."""
    import arviz  # slow to import

    centred = (trace - trace.mean(0)).T
    return float(np.nan_to_num([arviz.ess(chains, method="mean") for chains in centred]).min())
