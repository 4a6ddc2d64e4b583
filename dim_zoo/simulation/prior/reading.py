"""From what a user or a file gives for each name to a `Part`. Each kind of law has one branch."""

from __future__ import annotations

import graphlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from scipy import stats

from dim_zoo.simulation.prior import functions, scipy_config, tfp_config
from dim_zoo.simulation.prior.discrete import (
    DiscretePart,
    dependent_part,
    fixed_part,
    restored_law,
)
from dim_zoo.simulation.prior.law import Law, unusable
from dim_zoo.simulation.prior.part import Part
from dim_zoo.simulation.prior.scipy_families import Variable
from dim_zoo.simulation.prior.scipy_law import ScipyLaw, conditional_law, frozen_law
from dim_zoo.simulation.prior.tfp_law import ConditionalLaw, FixedLaw


@dataclass(frozen=True)
class Saved:
    """A law of SciPy, or a function of other parameters, as a file holds it."""

    config: dict[str, Any]


def restored(config: Any) -> Any:
    """What stands in a prior's dict for the JSON of `Part.described`."""
    if isinstance(config, dict) and "fold" in config:
        return Saved(config)
    if isinstance(config, dict) and config["kind"] == "discrete":
        law = config["law"]
        return Saved(law) if law["kind"] == "function" else restored_law(law)
    return tfp_config.rebuild(config)


def named_laws(priors: Any) -> dict[str, Any]:
    """What a user gave as `prior`, as a dict."""
    tfd = tfp.distributions
    if isinstance(priors, tfd.JointDistributionNamed | tfd.JointDistributionNamedAutoBatched):
        priors = priors.model
    if not isinstance(priors, Mapping) or not priors:
        raise ValueError(
            "`prior` must be a dict of distributions, of TensorFlow Probability or SciPy, "
            f"such as {{'mean': tfd.Normal(0., 1.)}}, but it is {priors!r}."
        )
    return dict(priors)


def parents_first(priors: Mapping[str, Any]) -> dict[str, list[str]]:
    """Each name with those that its law depends on. Independent names keep their order."""
    parents = {name: _parents(name, given, priors) for name, given in priors.items()}
    for name, others in parents.items():
        if name in others:
            raise ValueError(
                f"The prior of {name!r} depends on itself. The arguments of its function must "
                "name other parameters."
            )
        if unknown := [other for other in others if other not in priors]:
            raise ValueError(
                f"The prior of {name!r} takes {unknown}, but the parameters are {list(priors)}. "
                "Name each argument after a parameter, or give it a default."
            )
    try:
        return {name: parents[name] for name in graphlib.TopologicalSorter(parents).static_order()}
    except graphlib.CycleError as error:
        raise ValueError(
            f"The priors depend on each other in a cycle, {' → '.join(error.args[1])}. Give one "
            "of these a law that does not depend on the others."
        ) from None


def read_part(name: str, given: Any, trial: dict[str, np.ndarray]) -> Part | DiscretePart:
    """The part for one entry of a prior, tried out on the draws of its parents in `trial`."""
    example = {parent: draws[0] for parent, draws in trial.items()}
    if isinstance(given, Saved):
        config = dict(given.config)
        if (fold := config.pop("fold", None)) is None:
            return _dependent(name, config, trial)
        return Part(name, _from_config(name, config, example), trial, fold)
    if not trial:
        law = given() if _is_function(given) else given
        return fixed_part(name, law) or Part(name, _fixed(name, law), trial)
    return _dependent(name, functions.record(name, given, example), trial)


def _dependent(
    name: str, config: dict[str, Any], trial: dict[str, np.ndarray]
) -> Part | DiscretePart:
    example = {parent: draws[0] for parent, draws in trial.items()}
    try:
        discrete = dependent_part(name, config, trial)
        return discrete or Part(name, _from_config(name, config, example), trial)
    except (NotImplementedError, TypeError, tf.errors.OpError) as error:
        raise ValueError(
            f"TensorFlow Probability cannot evaluate the prior of {name!r} as a function of "
            f"{list(trial)} ({type(error).__name__}: {error!s:.200}). Return a simpler law, and "
            "reshape or transform its value inside the simulator."
        ) from error


def _is_function(given: Any) -> bool:
    return callable(given) and not (
        scipy_config.is_unfrozen(given) or scipy_config.is_discrete(given)
    )


def _parents(name: str, given: Any, priors: Mapping[str, Any]) -> list[str]:
    if not isinstance(name, str):
        raise _not_a_law(name, given)
    if isinstance(given, Saved):
        return given.config.get("parents", [])
    return functions.parents_of(name, given, priors) if _is_function(given) else []


def _fixed(name: str, given: Any) -> Law:
    if isinstance(given, tfp.distributions.Distribution):
        return FixedLaw(name, given)
    if isinstance(given, stats.rv_continuous) and not (
        given.shapes or scipy_config.is_builtin(given)
    ):
        given = given()  # a histogram, or a class of the user's with nothing left to set
    if scipy_config.is_unfrozen(given):
        raise ValueError(
            f"The prior of {name!r} is a family of SciPy's that is not frozen. Call it with its "
            "arguments, as in stats.norm(0, 1) or stats.Normal(mu=0, sigma=1)."
        )
    if scipy_config.is_discrete(given):
        raise unusable(name, scipy_config.label(given))
    if scipy_config.is_frozen(given):
        arguments = scipy_config.arguments_of(given)
        return frozen_law(name, given.dist, arguments, scipy_config.describe_frozen(given))
    if scipy_config.is_variable(given):
        return _variable(given, scipy_config.describe_variable(given))
    if scipy_config.is_scipy(given):
        return FixedLaw(name, _multivariate(name, given))
    raise _not_a_law(name, given)


def _from_config(name: str, config: dict[str, Any], example: dict[str, np.ndarray]) -> Law:
    if config["kind"] == "function":
        kind = conditional_law if config["law"]["kind"] == "scipy" else ConditionalLaw
        return kind(name, config, list(example.values()))
    if config["kind"] == "variable":
        return _variable(scipy_config.variable_from(config), config)
    family = scipy_config.family_from(config["family"])
    return frozen_law(name, family, tfp_config.rebuild(config["arguments"]), config)


def _variable(variable: Any, config: Any) -> Law:
    shape, unchanged = np.shape(variable.support()[0]), [np.zeros(()), np.ones(())]
    return ScipyLaw(Variable(variable), shape, lambda given: unchanged, config)


def _multivariate(name: str, given: Any) -> Any:
    try:
        distribution = scipy_config.as_tfp(given)
    except np.linalg.LinAlgError as error:
        raise ValueError(
            f"The prior of {name!r} must have a density, but its matrix is singular. Give a prior "
            "on fewer numbers, and work out the others inside the simulator."
        ) from error
    if distribution is None:
        raise ValueError(
            "Of SciPy's multivariate laws, a prior can be multivariate_normal, multivariate_t, "
            f"dirichlet or wishart, but {name!r} has {type(given).__name__}. Use a distribution "
            "of TensorFlow Probability, or transform a value inside the simulator."
        )
    return distribution


def _not_a_law(name: Any, given: Any) -> ValueError:
    return ValueError(
        "`prior` must map names to distributions of TensorFlow Probability, frozen laws of "
        f"scipy.stats or functions that return one, but {name!r} has {given!r}. Use, for example, "
        "tfd.Normal(0., 1.)."
    )
