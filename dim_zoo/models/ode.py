"""A simulator model made from differential equations."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow_probability import distributions as tfd

from dim_zoo.data.checks import check_choice, check_count
from dim_zoo.data.observations import RowShapes, as_observed, with_mask
from dim_zoo.dynamics import measurement, solvers
from dim_zoo.dynamics.equations import Equation, Field, Params, State
from dim_zoo.dynamics.noise import normal
from dim_zoo.models.simulator import SimulatorModel
from dim_zoo.simulation.prior.reading import named_laws, parents_first
from dim_zoo.simulation.simulator import CompiledSimulator, Output, Simulator

Quantity = float | str
"""A known number, or the name of a parameter to infer."""


@dataclasses.dataclass(frozen=True)
class Design:
    """All of an `ODEModel` but its functions and prior, as it is saved."""

    times: list[float]
    initial: dict[str, Quantity]
    diffusion: list[Quantity] | str | None
    noise: list[Quantity] | None
    noise_law: str
    trials: int | None
    observed: list[str] | str
    vary: list[str]
    positive: bool
    start_time: float | None
    solver: str
    step: float | None
    tolerance: float

    @property
    def columns(self) -> list[str]:
        """The names of the measured variables."""
        return [self.observed] if isinstance(self.observed, str) else self.observed


_FUNCTION = "<function>"  # stands in a design for a diffusion function, which is never saved


class _CountingSimulator(CompiledSimulator):
    """A compiled simulator whose output is the level of counts, which are then drawn."""

    def __init__(self, function: Callable[..., Any], trials: int | None, exact: bool) -> None:
        super().__init__(function, exact)
        self.trials = trials

    def __call__(self, params: Any, context: Any, rng: np.random.Generator) -> Output:
        level, z = super().__call__(params, context, rng)
        return measurement.count(level, self.trials, rng), z


@keras.saving.register_keras_serializable("dim_zoo")
class ODEModel(SimulatorModel):
    """Infer the parameters of your own ODE or SDE from N independent series.

        β_n = β · exp(spread · ε_n)            for the parameters in `vary`; otherwise β_n = β
        dz_n = f(t, z_n, β_n) dt + g dW,       z_n(start_time) = initial
        x_n = z_n(times) with measurement noise                      x: [N, T, K]

    The likelihood of x is never written down: it is implicit in the solver.

    >>> import dim_zoo as dz
    >>> from tensorflow_probability import distributions as tfd
    >>> def drift(t, state, params):
    ...     position, velocity = state
    ...     return [velocity, -params["stiffness"] * position - 0.2 * velocity]
    >>> model = dz.ODEModel(
    ...     drift,
    ...     prior={"stiffness": tfd.LogNormal(0.0, 0.5), "noise": tfd.HalfNormal(0.3)},
    ...     times=[0, 1, 2, 3],
    ...     initial={"position": 1.0, "velocity": 0.0},
    ...     noise="noise",
    ... )
    >>> model.simulate({"stiffness": 1.5, "noise": 0.1}, 100).shape  # what `fit` takes
    (100, 4, 2)

    Wherever a quantity is asked for, give a number if it is known, or the name of a parameter.

    Args:
        drift: f, as `drift(t, state, params)`. `state` holds a tensor `[B]` for each variable and
            `params` one for each parameter; it returns a term for each variable. It is compiled,
            so write it with arithmetic and `tf` functions.
        prior: a law for each parameter, by name, as `SimulatorModel` takes them.
        times: the T increasing times at which every series is measured.
        initial: a quantity for each variable, as a dict by name or as a list.
        diffusion: g: a quantity, one for each variable, or a function like `drift`.
        noise: the scale of the measurement noise: a quantity, or one for each measured variable.
        noise_law: "normal", "lognormal", "poisson" or "binomial".
        trials: the number of trials in a binomial measurement.
        observed: the names of the measured variables; all by default. One name, not in a list,
            makes the data `[N, T]`.
        vary: parameters that differ from series to series. Each gains a parameter `NAME_spread`,
            HalfNormal(0.5) unless the prior has it; `sample_locals` gives each series' own value.
        positive: keep the variables from going below zero, by reflecting the process noise.
        start_time: when the state is `initial`; by default the first of `times`.
        solver, step, tolerance: see `dim_zoo.dynamics.solve`.
        **options: those of `SimulatorModel`.
    """

    functions = ("drift", "diffusion")

    def __init__(
        self,
        drift: Field | None,
        prior: Mapping[str, Any],
        times: Sequence[float] | np.ndarray,
        initial: Mapping[str, Quantity] | Sequence[Quantity],
        *,
        diffusion: Quantity | Sequence[Quantity] | Field | None = None,
        noise: Quantity | Sequence[Quantity] | None = None,
        noise_law: str = "normal",
        trials: int | None = None,
        observed: str | Sequence[str] | None = None,
        vary: str | Sequence[str] = (),
        positive: bool = False,
        start_time: float | None = None,
        solver: str = "rk4",
        step: float | None = None,
        tolerance: float = solvers.TOLERANCE,
        **options: Any,
    ) -> None:
        prior = named_laws(prior)
        if not isinstance(initial, Mapping):
            values = [initial] if np.ndim(initial) == 0 else initial
            initial = {f"x{i}": value for i, value in enumerate(values)}  # type: ignore[misc]
        if not isinstance(observed, str):
            observed = list(initial if observed is None else observed)
        columns = [observed] if isinstance(observed, str) else observed
        for name in columns:
            check_choice(name, "observed", initial)
        vary = [check_choice(name, "vary", prior) for name in names(vary)]
        if not 1e-7 <= tolerance <= 1e-2:
            raise ValueError(f"`tolerance` must be from 1e-7 to 0.01, but it is {tolerance!r}.")
        solvers.plan(times, start_time, step, solver, noisy=diffusion is not None)
        is_function = callable(diffusion) or (isinstance(diffusion, str) and diffusion == _FUNCTION)

        def quantities(values: Any, name: str, size: int) -> Any:
            return values if values is None else _quantities(values, name, size, prior)

        design = Design(
            times=np.asarray(times, float).tolist(),
            initial=dict(zip(initial, quantities([*initial.values()], "initial", len(initial)))),
            diffusion=_FUNCTION
            if is_function
            else quantities(diffusion, "diffusion", len(initial)),
            noise=quantities(noise, "noise", len(columns)),
            noise_law=check_choice(noise_law, "noise_law", measurement.NOISE_LAWS),
            trials=check_count(trials, "trials") if noise_law == "binomial" else None,
            observed=observed,
            vary=vary,
            positive=bool(positive),
            start_time=None if start_time is None else float(start_time),
            solver=solver,
            step=None if step is None else float(step),
            tolerance=float(tolerance),
        )
        spreads = {f"{n}_spread": tfd.HalfNormal(0.5) for n in vary if f"{n}_spread" not in prior}
        super().__init__(None, {**prior, **spreads}, **options)
        self.design = design
        self.drift, self.diffusion = drift, diffusion if callable(diffusion) else None

    @property
    def times(self) -> np.ndarray:
        """The times of measurement, `[T]`."""
        return np.array(self.design.times)

    @property
    def measured(self) -> list[str]:
        """The names of the K measured variables."""
        return list(self.design.columns)

    @property
    def vary(self) -> list[str]:
        """The names of the parameters that differ from series to series."""
        return list(self.design.vary)

    def simulate(self, params: Mapping[str, Any], n: int = 1, seed: int | None = None) -> Any:
        """`n` series `[n, T, K]`, for one value of each parameter or for `n` of each."""
        width = len(self.times) * len(self.design.columns)
        return self.run_simulator(self.repeated(params, n, width), seed=seed)

    def replicate_series(self, x: Any, n: int, mask: Any = None, seed: int = 0) -> np.ndarray:
        """`n` repeats `[n, N, T, K]` of each series of `x`, at its own values of those that `vary`.

        Process and measurement noise are drawn afresh.
        """
        series = len(self.shapes.read(with_mask(x, mask), None)[0])
        # With one seed, the local latents belong to these same draws of the shared parameters.
        shared = self.sample_posterior(n, seed=seed)
        own = self.sample_locals(x, n, mask=mask, seed=seed) if self.vary else {}
        params = {name: np.repeat(values, series, axis=0) for name, values in shared.items()}
        for name, values in own.items():
            params[name] = values.reshape(params[name].shape)
            params[f"{name}_spread"] = np.zeros_like(params[f"{name}_spread"])
        paths = self.simulate(params, n * series, seed)
        return paths.reshape(n, series, *paths.shape[1:])

    def adapt(self, x: Any, y: Any) -> None:
        if y is not None:
            raise ValueError("The times belong to the model. Pass the series alone: `fit(x)`.")
        design, series = self.design, as_observed(x)
        shape = (len(design.times), len(design.columns))
        try:
            RowShapes(shape, None).read(x, None)
        except ValueError as error:
            raise ValueError(
                f"This model measures {', '.join(design.columns)} at {shape[0]} times, "
                f"{np.array2string(self.times, threshold=6)}, so it takes series [N, {shape[0]}, "
                f"{shape[1]}], but `x` has shape {series.shape}. Build a model with your own "
                "`times=`, or fill up the series and pass `mask=`."
            ) from error
        if design.noise or design.noise_law in measurement.COUNT_LAWS:
            measurement.check_support(series, design.noise_law, design.trials)
        super().adapt(x, y)

    def attach(self, simulator: Any) -> None:
        """Give a loaded model its drift back, or its `(drift, diffusion)` functions."""
        drift, diffusion = simulator if isinstance(simulator, tuple) else (simulator, None)
        self.drift, self.diffusion, self._runner = drift, diffusion, None

    @property
    def has_simulator(self) -> bool:
        return callable(self.drift)

    def initial_state(self, values: State) -> State:
        """Hook: the solver's state, from the values of `initial`."""
        return values

    def runner(self) -> Simulator:
        if self._runner is None and self.design.noise_law in measurement.COUNT_LAWS:
            self._runner = _CountingSimulator(
                self.compiled_simulator(), self.design.trials, exact=self.simulations is not None
            )
        return super().runner()

    def compiled_simulator(self) -> Callable[..., Any]:
        design, drift = self.design, self.drift
        if not callable(drift) or (design.diffusion == _FUNCTION and self.diffusion is None):
            needed = "(drift, diffusion)" if design.diffusion == _FUNCTION else "drift"
            raise ValueError(
                "This needs the equations as functions, and a saved model never holds them. Pass "
                f"them to the constructor, or load with `dim_zoo.load(path, simulator={needed})`."
            )

        @tf.autograph.experimental.do_not_convert
        def simulate(params: Params, seed: tf.Tensor) -> Any:
            own = {
                name: _scatter(params[name], params[f"{name}_spread"], seed, stream=-2 - i)
                for i, name in enumerate(design.vary)
            }
            params = {**params, **own}
            zeros = tf.zeros(tf.shape(next(iter(params.values())))[:1])

            def values(quantities: Any) -> State:
                return tuple(zeros + (params[q] if isinstance(q, str) else q) for q in quantities)

            diffusion = self.diffusion or (design.diffusion and values(design.diffusion))
            path = solvers.solve(
                Equation(drift, params, diffusion or None, design.positive),
                self.initial_state(values(design.initial.values())),
                design.times,
                start_time=design.start_time,
                step=design.step,
                solver=design.solver,
                tolerance=design.tolerance,
                seed=seed,
            )
            x = tf.gather(path, [[*design.initial].index(c) for c in design.columns], axis=2)
            if design.noise:
                x = measurement.blur(x, design.noise_law, tf.stack(values(design.noise), 1), seed)
            x = x[..., 0] if isinstance(design.observed, str) else x
            return (x, own) if own else x

        return simulate

    def get_config(self) -> dict[str, Any]:
        design = dataclasses.asdict(self.design)
        return {**super().get_config(), **design, "drift": None}


def names(value: str | Sequence[str]) -> list[str]:
    """One name or several, as a list."""
    return [value] if isinstance(value, str) else list(value)


def complete_prior(
    defaults: Mapping[str, Any], prior: Mapping[str, Any] | None, used: Sequence[Any]
) -> dict[str, Any]:
    """The prior of a ready model: `prior` where it speaks, and `defaults` for the rest of `used`.

    `used` is a nest of quantities. A name in `prior` that nothing uses is refused as a slip.
    """
    wanted = dict.fromkeys(q for q in tf.nest.flatten(used) if isinstance(q, str))
    given = named_laws(prior) if prior else {}
    known = {**defaults, **given}
    wanted |= dict.fromkeys(p for parents in parents_first(known).values() for p in parents)
    for name in given:
        check_choice(name, "each name in prior", wanted)
    return {name: known[name] for name in wanted if name in known}


def _scatter(centre: tf.Tensor, spread: tf.Tensor, seed: tf.Tensor, stream: int) -> tf.Tensor:
    noise = tf.transpose(normal(tf.shape(centre), seed, stream))  # rows last, to broadcast
    return centre * tf.exp(tf.transpose(tf.transpose(spread) * noise))


def _quantities(values: Any, name: str, size: int, prior: Mapping[str, Any]) -> list[Quantity]:
    values = [values] * size if np.ndim(values) == 0 else list(values)
    if len(values) != size or not size:
        raise ValueError(
            f"`{name}` must be one quantity, or one for each of {size} variables, "
            f"but it has {len(values)}."
        )
    for value in values:
        if isinstance(value, str):
            if value not in prior:
                raise ValueError(f"`{name}` names {value!r}, but the prior has {list(prior)}.")
        elif not isinstance(value, int | float | np.number) or not np.isfinite(value):
            raise ValueError(
                f"`{name}` must hold finite numbers or names of parameters, but it has {value!r}. "
                "To infer it, put a distribution in `prior` and give its name here."
            )
    return [str(value) if isinstance(value, str) else float(value) for value in values]
