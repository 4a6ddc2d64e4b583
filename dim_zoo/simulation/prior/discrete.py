"""One named discrete parameter: value = quantile(Φ(β)), where β is a standard Normal.

Each value thus owns a *cell*, an interval of β with the value's own prior mass, so the proposals
and samplers of continuous parameters serve unchanged. The head is only ever read at the centre of a
cell, which makes the likelihood the same throughout it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from scipy import special

from dim_zoo.simulation.prior import scipy_config
from dim_zoo.simulation.prior.expressions import for_rows, replay
from dim_zoo.simulation.prior.law import Evaluated, row_sums
from dim_zoo.simulation.prior.masses import TAIL, Choices, Counts, Masses, from_tfp, tabulated
from dim_zoo.simulation.prior.part import TRIAL_DRAWS, require_valid
from dim_zoo.simulation.prior.tfp_config import describe, rebuild
from dim_zoo.simulation.prior.tfp_law import shape_of


class DiscretePart:
    """What `Part` is for a continuous parameter.

    Args:
        config: the law as JSON, or None if it holds code of the user's.
        masses: gives the law for the arrays of `arguments`.
        arguments: gives those that vary, each `[B, ...]`, for the parents' values.
        trial: joint draws of each parameter that the law depends on, by name.

    Attributes:
        outcomes: all the values that it can take, if those are listed, and otherwise none.
    """

    def __init__(
        self,
        name: str,
        config: Any,
        shape: tuple[int, ...],
        masses: Callable[..., Masses],
        arguments: Callable[[list], list],
        trial: dict[str, np.ndarray],
    ) -> None:
        self.config, self.shape, self.size = config, shape, math.prod(shape)
        self.masses, self.arguments, self.parents = masses, arguments, tuple(trial)
        given = list(trial.values())
        values = self.sample(TRIAL_DRAWS, np.random.default_rng(0), given)
        require_valid(name, values, trial)
        law = self._law(given)
        if np.isnan(values).any() or not (law.cell(values)[1] < 1).any(0).all():
            raise ValueError(
                f"The prior of {name!r} must be a valid law with more than one value, but it gave "
                f"{values[:3].tolist()}. Check its arguments; fix a known value inside the "
                "simulator."
            )
        self.outcomes = law.outcomes if isinstance(law, Choices) else np.zeros(0)
        seen = self.outcomes if len(self.outcomes) else values
        self.dtype: Any = np.int64 if np.array_equal(seen, seen.round()) else np.float64

    def described(self) -> Any:
        return None if self.config is None else {"kind": "discrete", "law": self.config}

    @np.errstate(all="ignore")
    def sample(self, n: int, rng: np.random.Generator, given: Sequence[np.ndarray]) -> np.ndarray:
        return self._law(given).quantile(rng.uniform(TAIL, 1 - TAIL, (n, *self.shape)))

    @np.errstate(all="ignore")
    def inverse(
        self, value: np.ndarray, given: Sequence[np.ndarray], rng: np.random.Generator | None
    ) -> np.ndarray:
        """The centre of each value's cell, or with `rng` a draw of the prior within it."""
        below, mass = self._law(given).cell(value)
        return _within(below, mass, rng.random(value.shape) if rng else 0.5)

    def evaluate(self, beta: tf.Tensor, given: Sequence[tf.Tensor]) -> Evaluated:
        value, log_mass, _ = self._at(beta, given)
        normal = -row_sums(tf.square(beta) + math.log(2 * math.pi)) / 2
        return tf.reshape(value, (-1, *self.shape)), row_sums(log_mass), normal - row_sums(log_mass)

    def centred(self, beta: tf.Tensor, given: Sequence[tf.Tensor]) -> tf.Tensor:
        """The centre of the cell that each β lies in."""
        return self._at(beta, given)[2]

    def _at(self, beta: tf.Tensor, given: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        @np.errstate(all="ignore")
        def at(beta: np.ndarray, *arguments: np.ndarray) -> np.ndarray:
            law, u = self.masses(*arguments), special.ndtr(beta).clip(TAIL, 1 - TAIL)
            below, mass = law.cell(value := law.quantile(u.reshape(-1, *self.shape)))
            flat = [array.reshape(beta.shape) for array in (value, np.log(mass))]
            return np.stack([*flat, _within(below, mass, 0.5)])

        inputs = [tf.stop_gradient(array) for array in (beta, *self.arguments(list(given)))]
        found = tf.numpy_function(at, inputs, tf.float64, stateful=False)
        return tf.unstack(tf.ensure_shape(found, (3, *beta.shape)))

    def _law(self, given: Sequence[np.ndarray]) -> Masses:
        return self.masses(*map(np.asarray, self.arguments(list(given))))


def fixed_part(name: str, law: Any) -> DiscretePart | None:
    """The part for a law that depends on no other parameter; None unless that is discrete."""
    if isinstance(law, tfp.distributions.Distribution):
        if from_tfp(law) is None:
            return None
        config, shape = describe(law), shape_of(law)
        family, given = _read(config) if config else from_tfp(law)  # type: ignore[misc]
    elif (frozen := scipy_config.as_discrete(law)) is not None:
        config, family = scipy_config.describe_frozen(frozen), frozen.dist
        given = scipy_config.arguments_of(frozen)
        shape = np.broadcast_shapes(*map(np.shape, given))
    else:
        return None
    masses = _masses(family, [np.asarray(argument, np.float64) for argument in given])
    masses = tabulated(name, masses) if isinstance(masses, Counts) else masses
    return DiscretePart(name, config, shape, lambda: masses, lambda given: [], {})


def dependent_part(
    name: str, config: dict[str, Any], trial: dict[str, np.ndarray]
) -> DiscretePart | None:
    """The same for the law that `functions.record` gave."""
    example = [tf.constant(draws[0]) for draws in trial.values()]
    values = replay(config["steps"], example)
    if (found := _read(config["law"], values)) is None:
        return None
    family, first = found
    if config["law"]["kind"] == "scipy":
        shape = np.broadcast_shapes(*map(np.shape, first))
    else:
        shape = shape_of(rebuild(config["law"], values))

    def for_row(given: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        found = _read(config["law"], replay(config["steps"], given))
        assert found is not None
        arguments = [tf.convert_to_tensor(a, dtype_hint=tf.float64) for a in found[1]]
        if family is None:  # the listed values stay those of the first row
            return [tf.broadcast_to(arguments[0], (*shape, len(first[1])))]
        return [tf.broadcast_to(tf.cast(argument, tf.float64), shape) for argument in arguments]

    def masses(*arguments: np.ndarray) -> Masses:
        listed = [np.asarray(first[1], np.float64)] * (family is None)
        return _masses(family, [*arguments, *listed])

    if family is None:
        last = [tf.constant(draws[1:].max(0)) for draws in trial.values()]
        _require_same_values(name, first, _read(config["law"], replay(config["steps"], last)))
    return DiscretePart(name, config, shape, masses, for_rows(for_row, example), trial)


def restored_law(config: dict[str, Any]) -> Any:
    """The fixed law that `DiscretePart.described` described."""
    if config["kind"] != "scipy":
        return rebuild(config)
    return scipy_config.family_from(config["family"])(*rebuild(config["arguments"]))


def _read(config: dict[str, Any], values: Sequence[tf.Tensor] = ()) -> tuple[Any, list] | None:
    """As `from_tfp`, for a law of either library as JSON."""
    if config["kind"] != "scipy":
        return from_tfp(rebuild(config, values))
    family = scipy_config.family_from(config["family"])
    discrete = scipy_config.is_discrete(family)
    return (family, rebuild(config["arguments"], values)) if discrete else None


def _masses(family: Any, arguments: list[np.ndarray]) -> Masses:
    if family is None:
        return Choices(*arguments)
    if hasattr(family, "xk") and arguments[0].ndim == 0:
        return Choices(np.asarray(family.pk, np.float64), family.xk + arguments[0])
    return Counts(family, arguments)


def _within(below: np.ndarray, mass: np.ndarray, place: Any) -> np.ndarray:
    """β `[B, size]` at this share of the way through each cell; NaN for a cell without mass."""
    beta = special.ndtri((below + place * mass).clip(TAIL, 1 - TAIL))
    return np.where(mass > 0, beta, np.nan).reshape(len(beta), -1)


def _require_same_values(name: str, first: list[Any], other: Any) -> None:
    if not np.array_equal(first[1], other[1][1]):
        raise ValueError(
            f"The listed values of {name!r} must not depend on other parameters, though their "
            "chances may. Give a Categorical prior, and look up the value inside the simulator."
        )
