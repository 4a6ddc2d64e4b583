"""SciPy's laws: telling them apart, and as JSON. Reading one back calls only `scipy.stats` laws."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from scipy import stats

from dim_zoo.simulation.prior import tfp_config

tfd = tfp.distributions

_FAMILIES = (stats.rv_continuous, stats.rv_discrete)
_NAMED = ("Normal", "Uniform", "Logistic")
_OPERATIONS: dict[str, Any] = {
    "affine": lambda law, scale, loc: law * scale + loc,
    "truncate": lambda law, lb, ub: stats.truncate(law, lb, ub),
    "abs": lambda law: abs(law),
    "exp": lambda law: stats.exp(law),
    "log": lambda law: stats.log(law),
    "mixture": lambda components, weights: stats.Mixture(components, weights=weights),
}
"""How the random variables of SciPy 1.15 and later are made from others."""


def label(law: Any) -> str:
    return str(getattr(getattr(law, "dist", law), "name", type(law).__name__))


def is_frozen(law: Any) -> bool:
    """Whether this is a law such as `stats.gamma(2)` or `stats.poisson(3)`."""
    return isinstance(getattr(law, "dist", None), _FAMILIES)


def is_variable(law: Any) -> bool:
    """Whether this is a continuous random variable such as `stats.Normal()`."""
    return _inherits(type(law), "ContinuousDistribution", "Mixture")


def is_discrete(law: Any) -> bool:
    return not isinstance(law, type) and hasattr(law, "logpmf") and not is_variable(law)


def as_discrete(law: Any) -> Any:
    """A discrete law of independent numbers in its frozen form; None for any other law."""
    if _inherits(type(law), "Binomial"):
        return stats.binom(law.n, law.p)
    if isinstance(law, stats.rv_discrete) and not law.shapes:
        return law()  # listed values, or a class of the user's with nothing left to set
    return law if is_frozen(law) and is_discrete(law) else None


def is_unfrozen(law: Any) -> bool:
    if isinstance(law, type):
        return _inherits(law, "ContinuousDistribution", "DiscreteDistribution")
    return isinstance(law, _FAMILIES) or _inherits(type(law), "multi_rv_generic")


def is_scipy(law: Any) -> bool:
    return _inherits(type(law), "rv_frozen", "multi_rv_frozen")


def is_builtin(family: Any) -> bool:
    return type(getattr(stats, str(family.name), None)) is type(family)


def as_tfp(law: Any) -> Any:
    """TFP's form of a multivariate law, or None. A singular matrix raises `LinAlgError`."""
    if _inherits(type(law), "multivariate_normal_frozen"):
        return tfd.MultivariateNormalTriL(law.mean, _root(law.cov))
    if _inherits(type(law), "multivariate_t_frozen"):
        root = tf.linalg.LinearOperatorLowerTriangular(_root(law.shape))
        return tfd.MultivariateStudentTLinearOperator(np.float64(law.df), law.loc, root)
    if _inherits(type(law), "dirichlet_frozen"):
        return tfd.Dirichlet(np.asarray(law.alpha, np.float64))
    if _inherits(type(law), "wishart_frozen"):
        return tfd.WishartTriL(np.float64(law.df), _root(law.scale))
    return None


def arguments_of(law: Any) -> list[Any]:
    """The shapes of a frozen law, then its location and, if it is continuous, its scale."""
    names = [*(law.dist.shapes or "").replace(",", " ").split(), "loc"]
    names += ["scale"] * (not is_discrete(law))
    given = {"loc": 0.0, "scale": 1.0} | dict(zip(names, law.args)) | law.kwds
    return [given[name] for name in names]


def describe_frozen(law: Any, refer: tfp_config.Refer | None = None) -> Any:
    """A frozen law's family and arguments, or None if it is no such law of SciPy's own."""
    if not is_frozen(law):
        return None
    if type(law.dist) is stats.rv_histogram:
        edges, heights = histogram_of(law.dist)
        family: Any = {"edges": edges.tolist(), "heights": heights.tolist()}
    elif hasattr(law.dist, "xk"):
        family = {"values": law.dist.xk.tolist(), "chances": law.dist.pk.tolist()}
    elif is_builtin(law.dist) and _is_standard(law.dist):
        family = law.dist.name
    else:
        return None
    arguments = [tfp_config.describe(argument, refer) for argument in arguments_of(law)]
    return {"kind": "scipy", "family": family, "arguments": arguments}


def family_from(config: Any) -> Any:
    """The family that `describe_frozen` described."""
    if isinstance(config, dict) and "values" in config:
        return stats.rv_discrete(values=(config["values"], config["chances"]))
    if isinstance(config, dict):
        bins = [np.array(config[key], np.float64) for key in ("heights", "edges")]
        return stats.rv_histogram(bins, density=True)
    if not isinstance(family := getattr(stats, config, None), _FAMILIES):
        raise ValueError(f"The saved prior names {config!r}, which is no law of SciPy.")
    return family


def histogram_of(family: Any) -> tuple[np.ndarray, np.ndarray]:
    """The edges of an `rv_histogram`, and its density in each bin."""
    edges = np.asarray(family._hbins, np.float64)
    return edges, family.pdf((edges[:-1] + edges[1:]) / 2)


def describe_variable(law: Any) -> Any:
    """How a random variable was made, or None if that cannot be told.

    SciPy keeps this in private attributes, so the answer counts only if it gives the same density.
    """
    try:
        config = _describe_variable(law)
        points = law.sample(32, rng=np.random.default_rng(0))
        same = np.allclose(variable_from(config).logpdf(points), law.logpdf(points), 1e-12, 1e-12)
    except (AttributeError, KeyError, TypeError, ValueError):
        return None
    return config if same else None


def variable_from(config: Any) -> Any:
    """The random variable that `describe_variable` described."""
    if isinstance(config, list):
        return [variable_from(item) for item in config]
    if config["kind"] == "array":
        return np.array(config["values"], np.float64)
    make, arguments = config["make"], {k: variable_from(v) for k, v in config["arguments"].items()}
    if make in _OPERATIONS:
        return _OPERATIONS[make](**arguments)
    maker = getattr(stats, make) if make in _NAMED else stats.make_distribution(family_from(make))
    return maker(**arguments)


def _describe_variable(law: Any) -> Any:
    if isinstance(law, list):
        return [_describe_variable(item) for item in law]
    if not is_variable(law):
        return tfp_config.describe(np.asarray(law, np.float64))
    kind = type(law).__name__.removeprefix("Standard")
    if kind == "Mixture":
        make, arguments = "mixture", {"components": law.components, "weights": law.weights}
    elif kind == "ShiftedScaledDistribution":
        make, arguments = "affine", {"law": law._dist, "scale": law.scale, "loc": law.loc}
    elif kind == "TruncatedDistribution":
        make, arguments = "truncate", {"law": law._dist, "lb": law.lb, "ub": law.ub}
    elif kind == "FoldedDistribution":
        make, arguments = "abs", {"law": law._dist}
    elif kind == "MonotonicTransformedDistribution":
        make, arguments = law._g.__name__, {"law": law._dist}
    else:
        make = kind if kind in _NAMED else law._pdf_formula.__self__.name
        arguments = law._original_parameters
    described = {name: _describe_variable(value) for name, value in arguments.items()}
    return {"kind": "variable", "make": make, "arguments": described}


def _is_standard(family: Any) -> bool:
    """Whether a family of SciPy's has the settings that its name alone would bring back."""
    named = getattr(stats, family.name)
    same_ends = (family.a, family.b) == (named.a, named.b)
    return same_ends and getattr(family, "parameterization", "S1") == "S1"


def _inherits(cls: type, *names: str) -> bool:
    """SciPy exports few of its base classes, so they are known by name."""
    return any(c.__name__ in names and c.__module__.startswith("scipy.") for c in cls.__mro__)


def _root(matrix: np.ndarray) -> np.ndarray:
    matrix = np.asarray(matrix, np.float64)
    root = np.linalg.cholesky(matrix)
    if (np.diag(root) ** 2 < 1e-14 * np.diag(matrix)).any():
        raise np.linalg.LinAlgError("Matrix is singular")
    return root
