"""The posterior of a simulator's parameters."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from dim_zoo.data.checks import as_finite, check_choice, check_count, check_size
from dim_zoo.data.groups import Groups
from dim_zoo.data.observations import (
    RowShapes,
    as_observed,
    checksum,
    flat_rows,
    repeats_values,
    with_mask,
)
from dim_zoo.data.rows import Arrays, Rows, in_memory
from dim_zoo.inference.cloning import constructor, untrained
from dim_zoo.inference.global_seeds import seeded_globals
from dim_zoo.inference.implicit_model import ImplicitModel, Run
from dim_zoo.inference.objective import RATIO_LOSSES
from dim_zoo.inference.optimizer import FusedAdam
from dim_zoo.inference.rollback import all_or_nothing
from dim_zoo.inference.seeds import Seeds, generator
from dim_zoo.inference.step import Batch, Logs
from dim_zoo.inference.tracing import in_one_thread, traced
from dim_zoo.simulation import assembly
from dim_zoo.simulation.amortised import pretraining
from dim_zoo.simulation.amortised.answers import answer
from dim_zoo.simulation.amortised.checks import Draws
from dim_zoo.simulation.amortised.head import AmortisedHead
from dim_zoo.simulation.amortised.refining import Refining
from dim_zoo.simulation.answer import Answer
from dim_zoo.simulation.budget import MIN_SIMULATIONS, STEPS_PER_CALL, Budget
from dim_zoo.simulation.direct import rounds as direct
from dim_zoo.simulation.direct.known import KnownRounds
from dim_zoo.simulation.direct.rival import DirectRival
from dim_zoo.simulation.evidence import Rival
from dim_zoo.simulation.experiment import Experiment
from dim_zoo.simulation.families import FAMILIES, GaussianMixture
from dim_zoo.simulation.heads.classifier import FactorisedHead
from dim_zoo.simulation.heads.encoding import Encoded
from dim_zoo.simulation.heads.reader import HeadReader
from dim_zoo.simulation.heads.stack import StackedHead
from dim_zoo.simulation.misspecification import Misfit, MisfitWarning
from dim_zoo.simulation.pretrained import Pretrained
from dim_zoo.simulation.prior import Params, Prior
from dim_zoo.simulation.progress import Progress
from dim_zoo.simulation.published import Published
from dim_zoo.simulation.record import CLASSES, Record
from dim_zoo.simulation.result import Report
from dim_zoo.simulation.rounds import FitRecord, HeadSteps, Round, Strategy
from dim_zoo.simulation.sequential import Sequential
from dim_zoo.simulation.series import choice
from dim_zoo.simulation.series.density import StepDensity
from dim_zoo.simulation.series.forecast import Forecaster
from dim_zoo.simulation.series.head import SeriesHead
from dim_zoo.simulation.series.rounds import SeriesRounds
from dim_zoo.simulation.simulator import CompiledSimulator, Output, Simulator
from dim_zoo.simulation.source import Source
from dim_zoo.simulation.stored import Stored
from dim_zoo.simulation.table import Table
from dim_zoo.simulation.time_limit import check_timeout

STRATEGIES: dict[str, type[Strategy]] = {"calibrated": Sequential, "published": Published}


@keras.saving.register_keras_serializable("dim_zoo")
class SimulatorModel(ImplicitModel):
    """The posterior of a simulator's parameters, from N independent observations.

        β ~ p(β),    (x_n, z_n) = simulator(β, noise_n, context_n)        x: [N, ...]

    Only the prior has a density. The ratio head learns r(x, β) = log p(x | β) − log m(x) from
    simulations, as a weighted sum of a neural likelihood, a neural posterior and a classifier.
    Calibration removes its bias at large N, and the posterior is p(β) · exp(Σ_n r(x_n, β)). For a
    long series, the head is the density of each step given the past.

    >>> import dim_zoo as dz
    >>> from tensorflow_probability import distributions as tfd
    >>> def simulator(params, rng):
    ...     return params["mean"] + rng.standard_normal(len(params["mean"]))
    >>> model = dz.SimulatorModel(simulator, {"mean": tfd.Normal(0.0, 3.0)}, simulations=1000)
    >>> history = model.fit([0.9, 1.6, 0.6], verbose=0)
    >>> round(model.sample_posterior(2000)["mean"].mean())
    1

    For a simulator in TensorFlow, subclass this with `simulate(self, params, seed[, context])`,
    where `seed` is a stateless seed. It runs compiled.

    Args:
        simulator: `simulator(params, rng[, context])`, where `params` is `{name: [B, ...]}`. It
            returns `x [B, ...]` or `(x, {name: z [B, ...]})`, with NaN in a row that fails.
        prior: for each name, a continuous or discrete law of TFP or SciPy, or a function of other
            parameters that returns one.
        seed: fixes every result.
        simulations: a hard cap on the rows simulated in one `fit`.
        posterior: the family of q(β): "gaussian", "mean_field", "flow" or "point". With "auto",
            Metropolis steps against the head make the draws exact for any shape.
        embedding: a Keras layer that turns scaled observations `[B, ...]` into features.
        series: whether an observation `[T]` or `[T, K]` gets the series head. By default it does
            from 200 steps, if there are at most 16 observations.
        method: "calibrated", or "published" for the paper's algorithm, which is far less accurate.
        ratio_loss: the published algorithm's loss, "log" or "hinge".
        failures: "observed" if the data hold every trial made, so that failing is evidence;
            "discarded" if failed trials were left out of the data too.
        batched: False for a simulator of one parameter set, which returns one observation.
        timeout: the seconds after which one run of such a simulator counts as failed.
        n_jobs: joblib's workers for the simulator.
        cache: a folder that keeps simulations, so that a repeated fit does not pay for them again.
    """

    functions: tuple[str, ...] = ("simulator",)
    """The attributes that hold the user's functions: cloned, but never saved."""

    traces_each_shape = True
    use_instead = "Call `sample_posterior`."
    steps_per_call, warmup, final_rate = STEPS_PER_CALL, 0.1, 0.01

    def __init__(
        self,
        simulator: Callable | None = None,
        prior: Mapping[str, Any] | None = None,
        *,
        seed: int = 0,
        simulations: int | None = None,
        posterior: str = "auto",
        embedding: keras.Layer | None = None,
        series: bool | None = None,
        method: str = "calibrated",
        ratio_loss: str = "log",
        failures: str = "observed",
        batched: bool = True,
        timeout: float | None = None,
        n_jobs: int | None = None,
        cache: str | os.PathLike | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(seed=seed, name=name)
        self.prior, self.posterior = Prior(prior), check_choice(posterior, "posterior", FAMILIES)
        self.method = check_choice(method, "method", STRATEGIES)
        losses = RATIO_LOSSES if method == "published" else ("log",)
        self.ratio_loss = check_choice(ratio_loss, f"ratio_loss (method={method!r})", losses)
        self.failures = check_choice(failures, "failures", ("observed", "discarded"))
        if simulations is not None:
            simulations = check_count(simulations, "simulations", MIN_SIMULATIONS)
        if not (embedding is None or isinstance(embedding, keras.Layer)):
            raise ValueError(f"`embedding` must be a Keras layer, but it is {embedding!r}.")
        if series not in (None, True, False):
            raise ValueError(f"`series` must be True, False or None, but it is {series!r}.")
        self.simulations, self.embedding, self.series = simulations, embedding, series
        self.batched, self.timeout = batched, check_timeout(timeout, batched)
        self.n_jobs, self.cache = n_jobs, cache
        self.round = self.add_counter("round")
        self.tempered = self.add_weight(
            shape=(), initializer="ones", trainable=False, name="tempered"
        )
        mixed = self.posterior == "auto" and self.strategy.stacked
        if self.prior.discrete.any() and not mixed:
            raise ValueError(
                f"posterior={posterior!r} with method={method!r} is for continuous parameters, "
                "but this prior has a discrete one. Leave both at their defaults."
            )
        with seeded_globals(generator(self.seed, "q")):
            size, stepped = self.prior.size, self.prior.stepped
            self.q = GaussianMixture(size, stepped) if mixed else FAMILIES[self.posterior](size)
        self.record = Record(FitRecord(), CLASSES)
        self.progress, self.head_steps = Progress(), HeadSteps()
        self.simulator: Callable | None = None
        self._runner: Simulator | None = None
        self._source, self._forecaster = Source(), Forecaster()
        if simulator is not None:
            SimulatorModel.attach(self, simulator)

    # The simulator

    def attach(self, simulator: Callable) -> None:
        """Give a loaded model its simulator back; a function is never saved."""
        if not callable(simulator):
            raise ValueError(
                f"`simulator` must be a function of (params, rng), but it is {simulator!r}."
            )
        self.simulator, self._runner = simulator, None

    def compiled_simulator(self) -> Callable | None:
        """Hook: the TensorFlow simulator, if this class has one."""
        return getattr(self, "simulate", None)

    @property
    def has_simulator(self) -> bool:
        """Whether this model can simulate. A loaded one may not, nor one built for a table."""
        return self.simulator is not None or self.compiled_simulator() is not None

    @property
    def has_table(self) -> bool:
        """Whether the fit under way, or the last one, was given stored simulations."""
        return self._source.table is not None

    def runner(self) -> Simulator:
        if self._runner is None:
            if self.simulator is not None:
                self._runner = Simulator(
                    self.simulator, self.n_jobs, self.cache, self.batched, self.timeout
                )
            elif (function := self.compiled_simulator()) is not None:
                self._runner = CompiledSimulator(function, exact=self.simulations is not None)
            else:
                raise ValueError(
                    "This needs the simulator, and a saved model never holds it. Pass it to the "
                    "constructor, or load with `dim_zoo.load(path, simulator=...)`. A fit can also "
                    "take stored simulations, as `simulated=(params, outputs)`."
                )
        return self._runner

    @contextlib.contextmanager
    def _simulating(self, simulated: Any, observed: Any = None) -> Iterator[Table | None]:
        """Set the source of simulations for a fit. If that fails, the earlier source returns."""
        before, table = self._source, None
        if simulated is not None:
            check_choice(self.method, "method (for a stored table)", ("calibrated",))
            table = Table.read(simulated, self.prior, observed)
        runner = self.runner() if self.has_simulator or not table else None
        self._source = Source(runner, table, before.log)
        try:
            with self._source.in_use():
                yield table
        except Exception:
            self._source = before
            raise

    def run_simulator(
        self, params: Mapping[str, Any], context: Any = None, seed: int | None = None
    ) -> np.ndarray:
        """One observation `[B, ...]` for each row of `params`."""
        values = self.prior.checked(params)
        if context is not None:
            context = as_finite(context, "context")
        return self.runner()(values, context, self._generator(seed))[0]

    def repeated(self, params: Mapping[str, Any], n: int, width: int) -> Params:
        """`n` rows of `params`, which hold one value or `n`, for outputs of `width` numbers."""
        n, values = check_count(n, "n"), self.prior.checked(params)
        check_size(n * width, "The simulations")
        if (given := len(next(iter(values.values())))) not in (1, n):
            raise ValueError(f"`params` must have 1 or n = {n} values each, but they have {given}.")
        return {name: np.repeat(value, n // given, axis=0) for name, value in values.items()}

    # Fitting

    def fit(  # type: ignore[override]
        self,
        x: Any = None,
        y: Any = None,
        *args: Any,
        mask: Any = None,
        simulated: Any = None,
        **kwargs: Any,
    ) -> keras.callbacks.History:
        """`fit(x)`, `fit(context, x)` or `fit(x, mask=observed)`, with the arguments of Keras.

        An epoch is a round. Without `epochs`, rounds go on until the proposal has settled.
        Calibration and the misfit test end the fit, also after an early stop.
        `simulated=(params, outputs[, context])` is a stored table, which needs no simulator.
        """
        x, y = in_memory(x, y)
        observed = x if y is None else y
        x, y = (with_mask(x, mask), y) if y is None else (x, with_mask(y, mask))
        arguments = inspect.signature(super().fit).bind(x, y, *args, **kwargs).arguments
        verbose = arguments.get("verbose", "auto")
        arguments["verbose"] = 0  # `progress` takes the place of Keras's bar
        self.progress = Progress(1 if verbose == "auto" else verbose)
        if self.layout and self.strategy.stacked and isinstance(self.ratio_head, FactorisedHead):
            arguments.pop("initial_epoch", None)  # the rounds in a file of format 1 had no stack
        with self._simulating(simulated, observed):
            return super().fit(**arguments)

    @all_or_nothing
    def pretrain(
        self, steps: int = 20_000, context: Any = None, verbose: int = 1, simulated: Any = None
    ) -> None:
        """Train once on the whole prior, so that any data get their posterior with no simulation.

        See `sample_posterior` and `sample_posteriors`. A later `fit` starts from that posterior.
        `context` is a sample of the covariates that data will have. With `simulated`, the head
        trains on that table and the simulator is not called.
        """
        steps = check_count(steps, "steps")
        check_choice(self.method, "method (to pretrain)", ("calibrated",))
        with self._simulating(simulated) as table:
            pretraining.pretrain(self, table, steps, context, verbose)

    def adapt(self, x: Any, y: Any) -> None:
        context, x = (None, x) if y is None else (as_finite(x, "context"), y)
        masked = np.ma.is_masked(x)
        as_observed(x)
        trial, z = self.try_out(context)
        shapes = RowShapes(trial.shape[1:], None if context is None else context.shape[1:])
        head, steps = self.choose_head(shapes, len(shapes.read(x, context)[0]), trial, bool(z))
        self.assemble(x=shapes.x, context=shapes.context, masked=masked, **head)
        fresh = {"has_locals": bool(z), "trial_rows": self._source.trial_rows, "result": None}
        self.record.value = replace(self.record.value, rounds=[], pool=[], steps=steps, **fresh)
        self.round.assign(0)

    def try_out(self, context: np.ndarray | None) -> Output:
        """Hook: a few simulations, which show the shape of an observation and any fault."""
        return self._source.try_out(self.prior, context, generator(self.seed, "trial"))

    def choose_head(
        self, shapes: RowShapes, observations: int, trial: np.ndarray, has_locals: bool
    ) -> tuple[dict[str, Any], Any]:
        """Hook: the head's part of the layout, and for a series head the format of its steps."""
        obstacle = assembly.needs_stack(self) or "local latents" * has_locals
        if choice.wants_series(self, shapes, observations, obstacle):
            return choice.series_layout(self.prior, shapes, trial, generator(self.seed, "steps"))
        return {"discrete": repeats_values(trial)} if self.strategy.stacked else {}, None

    def direct_head(self, shapes: RowShapes, direct: dict[str, Any]) -> keras.Layer:
        """Hook: the head that `choose_head` described, if it is a likelihood and not the stack."""
        density = StepDensity(**direct)
        weights = density.initial_weights(generator(self.seed, "weights"))
        return SeriesHead(density, weights, self.prior, self.failures == "observed")

    @property
    def is_direct(self) -> bool:
        """Whether the head is a series head or a known density, which is sampled as it is."""
        return bool(self.layout) and "direct" in self.layout

    def chosen_optimizer(self) -> keras.Optimizer | None:
        """The one given to `compile`, if any was."""
        return None if self._decays else self.optimizer

    def build_networks(  # type: ignore[override]
        self, x: Any, context: Any, masked: bool, discrete: bool | None = None, direct: Any = None
    ) -> None:
        assembly.build_networks(self, RowShapes(x, context), masked, discrete, direct)

    @property
    def guide(self) -> GaussianMixture:
        """The q(β) that the rounds train. It is `q`, unless the answer has another family."""
        return self.q if self.posterior == "auto" else self.own_guide

    @property
    def strategy(self) -> type[Strategy]:
        return STRATEGIES[self.method]

    @property
    def shapes(self) -> RowShapes:
        return RowShapes(self.layout["x"], self.layout["context"])

    @property
    def last_round(self) -> Round | None:
        """The round that the weights belong to: a callback may have put earlier ones back."""
        done, record = int(self.round.numpy()), self.record.value
        return record.rounds[done - 1] if done else record.pretrained

    def _round(self) -> Round:
        if self.last_round is None:
            raise ValueError("This needs a head that was trained for data. Call `fit` first.")
        return self.last_round

    def reader(self) -> Any:
        """The trained head, as NumPy functions."""
        encoding = self._round().encoding
        if self.is_direct:
            return self.ratio_head.use(encoding) if encoding else self.ratio_head
        amortised = self.record.value.amortised and self.amortised_head()
        return HeadReader(self.ratio_head, encoding, self.prior, amortised)

    def amortised_head(self) -> AmortisedHead:
        """The density that `pretrain` trained on the whole prior."""
        return self.record.value.amortised.head(self.prior, self.failures == "observed")

    @property
    def is_amortised(self) -> bool:
        """Whether new data get their posterior with no `fit`."""
        record = self.record.value
        return bool(
            record.amortised or (record.reserve and record.pretrained and not record.rounds)
        )

    def read(self, x: Any, y: Any) -> Arrays:
        return self.shapes.read(*((x, None) if y is None else (y, x)))

    def rows(self, x: Any, y: Any = None) -> Rows:
        return super().rows(*in_memory(x, y))

    def default_plan(self, observations: int) -> tuple[int, int]:
        return self.strategy.rounds, self.strategy.batch_size

    def default_optimizer(self) -> keras.Optimizer:
        return FusedAdam(self.strategy.learning_rate, beta_2=0.99, global_clipnorm=1.0)

    def head_loss(self, batch: Batch, seeds: Seeds, training: bool) -> tf.Tensor:
        return self.strategy.head_loss(self, batch, training)

    def variational_loss(self, batch: Batch, seeds: Seeds, training: bool) -> Logs:
        strategy = Sequential if isinstance(self.ratio_head, StackedHead) else Published
        return strategy.variational_loss(self, Encoded(*batch[:3]), batch[3], seeds)

    def loop_key(self) -> Hashable:
        return self.updates, self.head_steps if "head" in self.updates else None

    def compiled_loop(self) -> Callable:
        if self.run_eagerly or (self.jit_compile and self.updates == ("head",)):
            return super().compiled_loop()
        if self.updates != ("head",) or self.embedding is not None or not self._decays:
            return traced(self._loop)  # it runs a user's prior, layer or optimiser
        if self.head_steps.xla:
            return traced(self._loop, jit_compile=True)
        return in_one_thread(traced(self._loop))

    def after_step(self) -> None:
        if self.strategy.stacked and "head" in self.updates:
            self.ratio_head.update_averages(self.head_steps.parts)

    def test_step(self, data: Any, position: tf.Tensor | int = 0) -> Logs:
        """The loss and the mean log ratio of encoded observations, under q."""
        return self.variational_loss(tf.nest.flatten(data), Seeds(self.seed, "test", 0), False)

    def score(
        self, rows: Rows, batch_size: int, steps: int | None, callbacks: Any
    ) -> dict[str, float]:
        if self.is_direct:
            callbacks.on_test_begin()
            logs = direct.scores(self, flat_rows(*rows.arrays)[: steps and steps * batch_size])
            callbacks.on_test_end(logs)
            return logs
        batches = Rows(self.observed_batch(flat_rows(*rows.arrays)))
        # The mean over all rows is the same for any batch size, and large batches are faster.
        return super().score(batches, batch_size if steps else 1024, steps, callbacks)

    def observed_batch(self, rows: np.ndarray) -> Arrays:
        """Flat rows as `test_step` reads them."""
        encoded = self._encoded(rows)
        return *encoded, self.reader().log_marginal(encoded).astype(np.float32)

    def run_epoch(self, rows: Rows, epoch: int, run: Run) -> dict[str, float]:
        return self._strategy_for(rows).run_round(epoch, run, generator(self.seed, "round", epoch))

    def _strategy_for(self, rows: Rows) -> Strategy:
        record = self.record.value
        if self.is_direct:
            return (SeriesRounds if record.steps else KnownRounds)(self, *self.experiment(rows))
        warm = self.strategy.stacked and record.pretrained and not self.round.numpy()
        kind = Refining if record.amortised else Pretrained if warm else self.strategy
        return (Stored if self._source.table else kind)(self, *self.experiment(rows))

    def finish(self, rows: Rows) -> None:
        """Calibrate the head, sample its posterior, check the fit, and train the local latents."""
        rng = generator(self.seed, "finish")
        result = self._strategy_for(rows).finish(rng)
        if self.strategy.stacked and self.posterior != "auto":
            Answer(result, self.reader(), self.q).fit(self.posterior, rng)
        self.record.value.result = replace(result, checksum=checksum(rows.arrays[0]))
        if result.misfit.rejected:
            warnings.warn(result.misfit.message, MisfitWarning, stacklevel=5)

    def experiment(self, rows: Rows) -> tuple[Experiment, Budget]:
        """The simulator, set up for these data with what the rounds so far have spent."""
        experiment = Experiment(self._source, self.prior, rows, self.progress)
        record = self.record.value
        experiment.used = record.trial_rows
        if record.rounds:
            experiment.used, experiment.failed = record.rounds[-1].used, record.rounds[-1].failed
        self.progress.used = experiment.used
        sizes = len(rows), self.prior.size, experiment.width
        alone = not experiment.can_simulate
        cap = len(experiment.table or ()) if alone else self.simulations
        return experiment, Budget(*sizes, cap, record.has_locals, stored=alone)

    def _encoded(self, rows: np.ndarray) -> Encoded:
        encoding = self.reader().encoding
        if not self.layout["masked"] and np.isnan(rows).any():
            raise ValueError("This model was fitted without a mask. Fit it with `mask=` first.")
        return encoding(rows)

    # Results

    @property
    def report(self) -> Report:
        """The observations and simulations of the last fit."""
        return self._result().report

    @property
    def misfit(self) -> Misfit:
        """The test, from the last fit, that the simulator can produce the data."""
        return self._result().misfit

    @property
    def simulated(self) -> tuple[Any, ...]:
        """`(params, outputs[, context])`: the last fit's table, and its runs after the trial."""
        return self._source.log.table()

    def __dir__(self) -> list[str]:
        # Keras reads every attribute when it saves, and would copy all the simulations.
        return [name for name in super().__dir__() if name != "simulated"]

    def propose(self, n: int, seed: int | None = None) -> Params:
        """`{name: [n, ...]}` at which to simulate next: the prior, and after a fit its proposal."""
        if self.record.value.result is None or self.last_round is None:
            return self.sample_prior(n, seed)
        beta = self.last_round.proposal.sample(self._count(n), self._generator(seed))
        return self.prior.to_params(beta)

    def sample_prior(self, n: int, seed: int | None = None) -> Params:
        """`{name: [n, ...]}` from the prior."""
        return self.prior.to_params(self.prior.sample(self._count(n), self._generator(seed)))

    def sample_posterior(
        self,
        n: int,
        seed: int | None = None,
        *,
        x: Any = None,
        context: Any = None,
        mask: Any = None,
    ) -> Params:
        """`{name: [n, ...]}` from the posterior. Each call gives new draws unless `seed` is set.

        That is the last fit's posterior or, after `pretrain`, the one for the data `x`. Then the
        result has `checks`, as in `sample_posteriors`.
        """
        if x is None:
            if context is not None or mask is not None:
                raise ValueError("`context` and `mask` belong to new data. Pass those as `x`.")
            return self.prior.to_params(self._answer().draws(self._count(n), self._generator(seed)))
        draws = self._amortised_draws(
            n, lambda: Groups.single(self.read_data, x, context, mask), seed
        )
        return Draws({name: values[0] for name, values in draws.items()}, draws.checks)

    def sample_posteriors(
        self,
        n: int,
        datasets: Any,
        seed: int | None = None,
        *,
        context: Any = None,
        mask: Any = None,
        group: Any = None,
    ) -> Draws:
        """After `pretrain`, `{name: [G, n, ...]}` for G data sets of any sizes, with no simulation.

        The result's `checks` has a row for each. A data set that the simulator could not have made,
        or that is larger than the head can bear, is flagged there, and its posterior is wider.

        Args:
            datasets: a list or dict of data sets, or a long DataFrame.
            context, mask: one for each data set. With a long DataFrame, the names of the columns
                of covariates, and one mask for all the other columns.
            group: the column of a long DataFrame that says which data set a row is in.
        """
        read = functools.partial(Groups.read, self.read_data, datasets, context, mask, group)
        return self._amortised_draws(n, read, seed)

    def read_data(self, x: Any, context: Any, mask: Any) -> Arrays:
        """Hook: check one data set for a pretrained head."""
        if self.record.value.amortised and self.amortised_head().serial:
            return self.amortised_head().read_steps(with_mask(x, mask), context)
        return self.shapes.read(with_mask(x, mask), context)

    def _amortised_draws(self, n: int, read: Callable[[], Groups], seed: int | None) -> Draws:
        if not self.is_amortised:
            raise ValueError(
                "Posteriors for new data need a head that was trained on the whole prior. Call "
                "`pretrain()` first, or `fit` these data."
            )
        groups = read()
        check_size(self._count(n) * len(groups.sizes) * self.prior.size, "The draws")
        return answer(self, groups, int(n), self._generator(seed))

    def forecast(
        self,
        x: Any,
        ahead: int,
        n: int = 1000,
        seed: int | None = None,
        *,
        context: Any = None,
        mask: Any = None,
    ) -> np.ndarray:
        """`[n, ahead, ...]`: the next measurements of one series `x`, which may have any length.

        Each path has its own draw of the last fit's posterior or, if a pretrained model has had no
        fit, of the posterior for `x`. Covariates in time must reach `ahead` steps beyond `x`.
        """
        self.require_fitted()
        ahead, rng = check_count(ahead, "ahead"), self._generator(seed)
        return self._forecaster(self, with_mask(x, mask), context, ahead, self._count(n), rng)

    def draws_for(self, x: Any, context: Any, n: int, rng: np.random.Generator) -> Params:
        """Draws of the last fit's posterior, or with none of a pretrained head's for `x`."""
        seed = int(rng.integers(2**31))
        if self.record.value.result is None and self.is_amortised:
            return self.sample_posterior(n, seed, x=x, context=context)
        return self.sample_posterior(n, seed)

    def log_prob(self, params: Mapping[str, Any]) -> np.ndarray:
        """The posterior's log density `[B]`, normalised, in the units of `params`."""
        return self._answer().log_prob(params)

    def posterior_mode(self) -> Params:
        """`{name: value}` where `log_prob` is greatest."""
        beta = self._answer().mode()
        return {name: values[0] for name, values in self.prior.to_params(beta[None]).items()}

    def sample_locals(
        self, x: Any, n: int, context: Any = None, mask: Any = None, seed: int | None = None
    ) -> Params:
        """`{name: [n, N, ...]}`: each observation's local latents, at `n` posterior draws of β."""
        local = self._result().locals
        if local is None:
            raise ValueError(
                "This model has no local latents. Let the simulator return `(x, {name: z})`."
            )
        rows = flat_rows(*self.shapes.read(with_mask(x, mask), context))
        self._encoded(rows[np.isnan(rows).any(1).argmax()][None])
        check_size(check_count(n, "n") * len(rows) * len(local.whole), "The draws")
        rng = self._generator(seed)
        return local.sample(rows, self._answer().draws(int(n), rng), rng)

    def log_ratio(
        self, x: Any, params: Mapping[str, Any], context: Any = None, mask: Any = None
    ) -> np.ndarray:
        """The head's own r(x_n, β_b), `[N, B]`, before calibration.

        It is log p(x | β) up to a function of x, for β near the posterior.
        """
        self.require_fitted()
        flat, beta = (
            flat_rows(*self.shapes.read(with_mask(x, mask), context)),
            self.prior.to_beta(params),
        )
        check_size(len(flat) * len(beta), "The log ratios")
        if self.is_direct and self.last_round:
            return direct.log_ratio(self.reader(), self.last_round.region, flat, beta)
        if self.record.value.amortised:
            return self.amortised_head().log_density(flat, beta)
        rows, head = self._encoded(flat), self.reader()
        ratios = head.log_ratio(rows, head.points(beta))
        return ratios if self.method == "published" else ratios - head.log_marginal(rows)[:, None]

    def as_rival(self, x: Any, context: Any = None, mask: Any = None) -> Rival:
        """This model as `dim_zoo.compare` reads it, given the data of its last fit."""
        check_choice(self.method, "method (to be compared)", ("calibrated",))
        result, rows = self._result(), Rows(self.shapes.read(with_mask(x, mask), context))
        result.require_data(rows.arrays[0])
        table = self._source.table
        source = Source(self.runner() if self.has_simulator or not table else None, table)
        experiment = Experiment(source, self.prior, rows, Progress())
        parts = result, self.reader(), self.shapes, experiment, self.failures == "observed"
        if self.is_direct:
            return DirectRival(*parts, self.simulations, self._round().region)
        return Rival(*parts, self.simulations)

    def set_posterior(self, draws: Mapping[str, Any]) -> None:
        """Move q to these draws. With `model.q.trainable = False`, a published fit leaves it so."""
        self.q.move_to(self.prior.to_beta(draws))

    def _answer(self) -> Answer:
        sampled = self.posterior == "auto" and self.strategy.stacked
        return Answer(self._result(), self.reader(), None if sampled else self.q)

    def _generator(self, seed: int | None) -> np.random.Generator:
        seed, counter = self.next_draw(seed)
        return generator(seed, "draws", counter)

    def _count(self, n: int) -> int:
        check_size(check_count(n, "n") * self.prior.size, "The draws")
        return int(n)

    def _result(self) -> Any:
        if self.record.value.result is None and self.record.value.rounds:
            raise ValueError(
                "This model was stopped or saved during a fit, so it has no posterior yet. Call "
                f"`fit` with the same data and `initial_epoch={int(self.round.numpy())}` to go on."
            )
        if self.record.value.result is None:
            raise ValueError(
                "This model has no posterior yet. Call `fit` on your observations first"
                + (", or pass them as `sample_posterior(n, x=...)`." if self.is_amortised else ".")
            )
        return self.record.value.result

    # Copies and files

    def clone(self, **changes: Any) -> Any:
        """An unfitted model with the same simulator and settings, but for `changes`."""
        if self.embedding is not None:
            changes = {"embedding": untrained(self.embedding)} | changes
        twin = self._constructor(**changes)
        for name in self.functions:
            if name not in changes:
                setattr(twin, name, getattr(self, name))
        return twin

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        model = super().__new__(cls)
        object.__setattr__(model, "_constructor", constructor(cls, args, kwargs))
        return model

    def fixed_settings(self) -> dict[str, Any]:
        return {"prior": self.prior.described(), "method": self.method, "posterior": self.posterior}

    def get_config(self) -> dict[str, Any]:
        self.prior.require_savable()
        return super().get_config() | {
            **{name: getattr(self, name) for name in ("simulations", "ratio_loss", "failures")},
            **{name: getattr(self, name) for name in ("batched", "timeout", "series")},
            **SimulatorModel.fixed_settings(self),
            "embedding": keras.saving.serialize_keras_object(self.embedding),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        # A file never chooses a folder to read or write, nor starts processes.
        config = {key: value for key, value in config.items() if key not in ("cache", "n_jobs")}
        if isinstance(config.get("prior"), list):
            config["prior"] = Prior.from_description(config["prior"])
        return super().from_config(config)
