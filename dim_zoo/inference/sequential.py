"""Likelihood-free variational inference for a simulator, trained in rounds."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from dim_zoo.data.observations import RowShapes, flat_rows
from dim_zoo.data.rows import Rows
from dim_zoo.data.scaling import Scaling
from dim_zoo.inference.budget import MAX_ROUNDS, TRIAL_ROWS, Budget
from dim_zoo.inference.experiment import Experiment
from dim_zoo.inference.families import FAMILIES
from dim_zoo.inference.head import FactorisedHead
from dim_zoo.inference.implicit_model import ImplicitModel, Run
from dim_zoo.inference.mixture import Mixture, fit_mixture
from dim_zoo.inference.objective import contrastive_loss, negative_elbo, ratio_loss
from dim_zoo.inference.optimizer import FusedAdam
from dim_zoo.inference.polynomials import Points
from dim_zoo.inference.posterior import Likelihood, particle_count
from dim_zoo.inference.prior import Prior
from dim_zoo.inference.rounds import SIMULATED_BATCH, Round, RoundRows, Simulations, has_settled
from dim_zoo.inference.seeds import Seeds, generator
from dim_zoo.inference.simulation import Simulator
from dim_zoo.inference.step import Batch, Logs
from dim_zoo.inference.survival import Survival, fit_survival
from dim_zoo.inference.workers import seeded_globals
from dim_zoo.layers.embeddings import Embedding

PUBLISHED_ROUNDS, PUBLISHED_STEPS = 80, 100


@dataclass
class Ledger:
    """All that the rounds keep besides weights."""

    rounds: list[Round] = field(default_factory=list)
    kept: Simulations | None = None  # under a cap, simulations serve every later round too
    pretrained: Round | None = None  # set while the head is one trained on the whole prior
    has_locals: bool = False


class SequentialModel(ImplicitModel):
    """The head, q(β) and the rounds of a simulator model. An epoch is a round.

    A round draws β from a proposal, simulates into a buffer, and runs the shared `train_step` on
    it. The next proposal is the posterior so far, tempered so that one x still says something
    about β. With `method="published"` it is q itself, and the data are the head's contrast.
    """

    steps_per_call = 50
    final_rate = 0.01

    prior: Prior
    simulations: int | None
    method: str
    ratio_loss: str
    failures: str
    posterior: str
    embedding: keras.Layer | None
    ledger: Ledger

    def __init__(self, prior: Prior, posterior: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.prior, self.posterior = prior, posterior
        self.round = self.add_counter("round")
        self.tempered = self.add_weight(
            shape=(), initializer="ones", trainable=False, name="tempered"
        )
        with seeded_globals(generator(self.seed, "q")):
            self.q = FAMILIES[posterior](prior.size)

    def runner(self) -> Simulator:
        """Hook: the simulator."""
        raise NotImplementedError

    @property
    def shapes(self) -> RowShapes:
        x, context = self.layout["x"], self.layout["context"]
        return RowShapes(tuple(x), None if context is None else tuple(context))

    @property
    def last_round(self) -> Round | None:
        """The round that the weights belong to: a callback may have put earlier ones back."""
        done = int(self.round.numpy())
        return self.ledger.rounds[done - 1] if done else self.ledger.pretrained

    def build_networks(self, x: Any, context: Any, masked: bool) -> None:  # type: ignore[override]
        shapes = RowShapes(tuple(x), None if context is None else tuple(context))
        embedding = Embedding(shapes, 2 + masked, self.embedding)
        self.ratio_head = FactorisedHead(embedding, self.prior.size)
        self._held_out_ratios = tf.function(
            self.ratio_head.call, reduce_retracing=True, autograph=False
        )
        self.ledger.pretrained = None

    def default_plan(self, observations: int) -> tuple[int, int]:
        return (PUBLISHED_ROUNDS, 256) if self.method == "published" else (MAX_ROUNDS, 16)

    def default_optimizer(self) -> keras.Optimizer:
        rate = 3e-3 if self.method == "published" else 8e-3
        return FusedAdam(rate, beta_2=0.99, global_clipnorm=1.0)

    def head_loss(self, batch: Batch, seeds: Seeds, training: bool) -> tf.Tensor:
        observed, simulated, beta = batch
        head = self.ratio_head
        if self.method != "published":
            return contrastive_loss(head.call(simulated, beta, training))
        weights = head.weights_at(beta)
        on_model = tf.reduce_sum(head.statistics(simulated, training) * weights, 1)
        on_data = tf.matmul(head.statistics(observed, training), weights, transpose_b=True)
        return ratio_loss(on_model, on_data, self.ratio_loss)

    def variational_loss(self, batch: Batch, seeds: Seeds, training: bool) -> Logs:
        beta, log_q = self.q.draw(seeds.normal((8, self.prior.size)))
        _, log_prior, jacobian = self.prior.evaluate(beta)
        kl = -log_prior if self.posterior == "point" else log_q - log_prior - jacobian
        head = self.ratio_head
        log_ratio = (head.call if self.method == "published" else head.normalised)(batch[0], beta)
        loss = negative_elbo(log_ratio, tf.cast(tf.reduce_mean(kl), tf.float32), self.tempered)
        return {"loss": loss, "log_ratio": tf.reduce_mean(log_ratio)}

    def test_step(self, data: Any, position: tf.Tensor | int = 0) -> Logs:
        """The loss and the mean log ratio of scaled observed rows, under q."""
        return self.variational_loss(tf.nest.flatten(data), Seeds(self.seed, "test", 0), False)

    def score(self, rows: Rows, *args: Any) -> dict[str, float]:
        return super().score(Rows((self.scaled(flat_rows(*rows.arrays)),)), *args)

    def scaled(self, rows: np.ndarray) -> np.ndarray:
        """Flat rows as the head reads them."""
        if self.last_round is None:
            raise ValueError("The head has not been trained. Call `fit` on data first.")
        if not self.layout["masked"] and np.isnan(rows).any():
            raise ValueError("This model was fitted without a mask. Fit it with `mask=` first.")
        return self.last_round.scaling(rows)

    def features(self, rows: np.ndarray) -> np.ndarray:
        """The head's features of flat rows, in blocks that stay in the processor's cache."""
        scaling, head = self.last_round.scaling, self.ratio_head  # type: ignore[union-attr]
        return np.vstack([head.features(scaling(block)) for block in _blocks(rows)])

    def experiment(self, data: Rows) -> tuple[Experiment, Budget]:
        """The simulator set up for these data, with what the rounds so far have spent."""
        experiment = Experiment(self.runner(), self.prior, data, TRIAL_ROWS)
        if self.ledger.rounds:
            last = self.ledger.rounds[-1]
            experiment.used, experiment.failed = last.used, last.failed
        sizes = len(data), self.prior.size, experiment.width
        return experiment, Budget(*sizes, self.simulations, self.ledger.has_locals)

    def run_epoch(self, rows: Rows, epoch: int, run: Run) -> dict[str, float]:
        """One round."""
        experiment, budget = self.experiment(rows)
        rng, before = generator(self.seed, "round", epoch), self.last_round
        published, fresh = self.method == "published", not self.round.numpy()
        if fresh and before and not published:  # a pretrained head knows where to look already
            before = self._propose(before, experiment, budget, rng)
            if run.automatic and budget.calibrated == 1:  # and calibration needs only its features
                self.stop_training = True
                self._record(before)
                self.tempered.assign(budget.tempered)
                self.q.move_to(before.proposal.sample(1024, rng))
                logs = self.test_step(self.scaled(experiment.observed(slice(256))))
                return {name: float(value) for name, value in logs.items()}
        self.ledger.pretrained = None
        rounds_left = run.epochs - epoch
        long = published or rounds_left == 1 or bool(before and before.settled)
        long |= budget.running_out(experiment.used)
        if run.automatic and not published:
            rounds_left = max(budget.long_rounds - (before.long_rounds if before else 0), 1)
        steps = PUBLISHED_STEPS if published else budget.steps(long)
        count = 4096 if published else None
        count = budget.round_rows(long, experiment.used, rounds_left, count)

        beta, region = self._design(before, max(count, particle_count(self.prior.size)), rng)
        if before and not count:  # the cap is spent, so the head stays where it has simulations
            beta, region = before.region.sample(len(beta), rng), before.region
        simulations = self._simulate(beta[:count], region, experiment, rng)
        worked = simulations[simulations.worked]
        seen = experiment.observed(rng.permutation(len(rows))[:8192])
        scaling = self._scaling_for(worked.rows[rng.permutation(len(worked))[:8192]], seen, long)
        keep = before is not None and scaling is before.scaling
        keep = keep and (published or self.ratio_head.suits(beta))
        self.ratio_head.look_at(beta[:8192], rescale=not keep)
        self.tempered.assign(len(rows) if published else budget.tempered)
        if not published:
            if self.q.trainable:
                self.q.move_to(beta[:2048])
            steps = min(steps, 100 + len(worked) // 2)
        run = run.with_steps(steps)
        if not published:
            self.start_decay(run.steps)
        else:
            self.start_decay(run.steps * run.epochs, done=run.steps * epoch)
        logs, trust = self._train(scaling(seen), worked, scaling, run)

        survival = None if published else self._survival(simulations, region, rng)
        long_rounds = before.long_rounds + long if before else int(long)
        state = Round(
            *(scaling, region, survival, region, False, long_rounds, trust, len(worked)),
            *(experiment.used, experiment.failed),
        )
        if not published:
            state = self._propose(state, experiment, budget, rng)
            done = state.long_rounds >= budget.long_rounds + (0 if state.settled else 2)
            self.stop_training |= run.automatic and (long and done or budget.spent(experiment.used))
        self._record(state)
        return logs

    def train_on_prior(self, data: Rows, rounds: int, run: Run) -> None:
        """Train the head on the whole prior; `data` only lend their covariates."""
        experiment, budget = self.experiment(data)
        scaling = None
        for i in range(rounds):
            rng = generator(self.seed, "pretrain", i)
            beta, region = self._design(None, run.steps * SIMULATED_BATCH // 2, rng)
            simulations = self._simulate(beta, region, experiment, rng)
            worked = simulations[simulations.worked]
            if scaling is None:
                scaling = self._new_scaling(worked.rows[:8192])
                self.ratio_head.look_at(beta, rescale=True)
            self.q.move_to(beta[:2048])
            self.start_decay(run.steps * rounds, done=run.steps * i)
            run.callbacks.on_epoch_begin(i)
            logs, trust = self._train(scaling(worked.rows[:1]), worked, scaling, run)
            run.callbacks.on_epoch_end(i, logs)
        assert scaling is not None
        survival = self._survival(simulations, region, rng)
        self.ledger.pretrained = Round(
            *(scaling, region, survival, region, False, 0, trust, experiment.used, TRIAL_ROWS, 0)
        )

    def _record(self, state: Round) -> None:
        del self.ledger.rounds[int(self.round.numpy()) :]
        self.ledger.rounds.append(state)
        self.round.assign_add(1)

    def _survival(
        self, simulations: Simulations, region: Mixture, rng: np.random.Generator
    ) -> Survival | None:
        if self.failures == "discarded" or simulations.worked.all():
            return None
        some = simulations[rng.permutation(len(simulations))[:4096]]
        points = Points(some.beta, self.prior.at(some.beta)[0])
        return fit_survival(points, 1.0 * some.worked, np.ones(len(some)), region)

    def likelihood(self, state: Round, mean_features: np.ndarray, n: float) -> Likelihood:
        """The head's own log ratio, as if of `n` observations, less what it has not earned."""
        earned = state.trust * n / (1 + 20 * self.prior.size * n / state.trained_on)
        return Likelihood(mean_features, state.region, state.survival, earned)

    def _propose(
        self, state: Round, experiment: Experiment, budget: Budget, rng: np.random.Generator
    ) -> Round:
        seen = experiment.observed(rng.permutation(len(experiment))[:4096])
        mean = self.ratio_head.features(state.scaling(seen)).mean(0, dtype=np.float64)
        count = particle_count(self.prior.size)
        likelihood = self.likelihood(state, mean, budget.tempered)
        particles = likelihood.sample(self.prior, self.ratio_head, count, rng)
        finest = max(0.04, state.resolution)
        proposal = fit_mixture(particles, rng).no_narrower(state.region, finest).with_tails()
        settled = has_settled(state.region, proposal, count, rng)
        return dataclasses.replace(state, proposal=proposal, settled=settled)

    def _design(
        self, before: Round | None, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, Mixture]:
        """The β to simulate at, and the region that they cover."""
        if self.method == "published":
            if before is None and self.q.trainable:
                self.q.move_to(self.prior.sample(2048, rng))
            beta = self.q.sample(count, rng)[0]
            if self.posterior == "point":  # the head needs a neighbourhood to learn a slope from
                beta = beta + 0.1 * rng.standard_normal(beta.shape) @ self.q.root.numpy().T
        elif before is None:
            beta = self.prior.sample(count, rng)
        else:
            return before.proposal.sample(count, rng), before.proposal
        return beta, fit_mixture(beta[:1024], rng).with_tails(width=1.25)

    def _simulate(
        self, beta: np.ndarray, region: Mixture, experiment: Experiment, rng: np.random.Generator
    ) -> Simulations:
        """The round's simulations: the new ones, and under a cap the old ones that still serve."""
        kept = self.ledger.kept
        if len(beta):
            # A first few show a simulator that always fails, before the rest are paid for.
            first = 512 if experiment.failed == experiment.used - TRIAL_ROWS == 0 else 0
            parts: list[Simulations] = []
            for part in filter(len, (beta[:first], beta[first:])):
                trials = experiment.run(part, rng)
                if first and not parts and not trials.worked.any():
                    raise RuntimeError(
                        f"The simulator gave NaN or infinity in all {len(part)} of its first "
                        "simulations. Check it, and that the prior keeps to values where it works."
                    )
                held_out = np.arange(len(part)) % 8 == 7
                parts.append(Simulations(trials.rows, part, trials.worked, held_out))
            new = sum(parts[1:], parts[0])
            kept = new + kept if kept else new
        assert kept is not None
        if self.simulations is not None and self.method != "published":
            self.ledger.kept = kept
            inside = region.covers(kept.beta)
            kept = kept[inside] if np.sum(inside & kept.worked) >= 32 else kept
        if kept.worked.sum() < 16:
            raise RuntimeError(
                f"Only {kept.worked.sum()} of {len(kept)} simulations in a round were finite. "
                "Narrow the prior to values where the simulator works, or allow more simulations."
            )
        return kept

    def _scaling_for(self, simulated: np.ndarray, observed: np.ndarray, long: bool) -> Scaling:
        """Units for a round: the last round's while they suit, so that the head keeps its work."""
        before = self.last_round
        if before and self.method == "published":
            return before.scaling
        if long and self.shapes.context_size and len(observed) > 20 * observed.shape[1]:
            # Residuals from the data's own regression: a tempered proposal leans to the prior.
            own = self._new_scaling(observed)
            if own.suits(simulated[:2048]):
                return own
        if before and before.scaling.suits(simulated[:2048]):
            return before.scaling
        return self._new_scaling(simulated)

    def _new_scaling(self, rows: np.ndarray) -> Scaling:
        return Scaling.fit(rows, self.shapes.kinds, self.layout["masked"])

    def _train(
        self, observed: np.ndarray, simulations: Simulations, scaling: Scaling, run: Run
    ) -> tuple[dict[str, float], float]:
        """Train on a round's buffer. Returns the logs, and how far the head may be trusted."""
        scaled = np.concatenate([scaling(block) for block in _blocks(simulations.rows)])
        passes = run.steps * SIMULATED_BATCH / len(simulations)
        if passes < 5 or self.method == "published":
            *_, logs = self.train_on(RoundRows(observed, scaled, simulations.beta), run)
            return logs, 1.0

        # So many passes could learn the simulations by heart: keep the weights that do best on
        # others, and scale their log ratios down if even those are too sure.
        out, head = simulations.held_out, self.ratio_head
        size = min(out.sum(), SIMULATED_BATCH)
        groups = np.flatnonzero(out)[: min(out.sum() // size, 16) * size].reshape(-1, size)
        best = np.inf, head.get_weights(), np.zeros(0)
        for logs in self.train_on(RoundRows(observed, scaled[~out], simulations.beta[~out]), run):  # noqa: B007
            ratios = np.stack(
                [self._held_out_ratios(scaled[g], simulations.beta[g]) for g in groups]
            )
            if (loss := float(contrastive_loss(ratios))) < best[0]:
                best = loss, head.get_weights(), ratios
        head.set_weights(best[1])
        trust = min(
            np.geomspace(1, 0.05, 20), key=lambda t: contrastive_loss(best[2] * np.float32(t))
        )
        return logs, float(trust)


def _blocks(rows: np.ndarray) -> Iterator[np.ndarray]:
    size = min(max(2**17 // rows.shape[1], 64), 4096)
    return (rows[start : start + size] for start in range(0, len(rows), size))
