"""A law of one number with any skew and any weight of tails, which has no closed-form density."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import keras
import numpy as np
from tensorflow_probability import distributions as tfd

from dim_zoo.data.groups import Groups
from dim_zoo.data.observations import as_observed
from dim_zoo.models.simulator import SimulatorModel
from dim_zoo.simulation.amortised.checks import Draws
from dim_zoo.simulation.prior import Params, Prior

LEAST_VALUES = 5
NORMAL_QUARTILES = 1.349


@keras.saving.register_keras_serializable("dim_zoo")
class GAndK(SimulatorModel):
    """The g-and-k distribution (Rayner and MacGillivray, 2002), for data in any units.

        x = a + b · (1 + 0.8 tanh(g z / 2)) · (1 + z²)^k · z,    z ~ Normal(0, 1)        x: [N]

    The prior takes its units from each data set, whose median is `centre`, and whose quartiles are
    1.349 `unit` apart: a ~ Normal(centre, unit), b ~ LogNormal(log unit − 0.3, 0.7),
    g ~ Normal(0, 1.5) and k ~ LogNormal(−1, 0.6).

    >>> import dim_zoo as dz
    >>> dz.GAndK().simulate({"a": 300.0, "b": 20.0, "g": 1.0, "k": 0.3}, 100).shape
    (100,)

    Args:
        centre, unit: those of the prior until a `fit` sets them.
        **options: those of `SimulatorModel`.
    """

    def __init__(self, *, centre: float = 0.0, unit: float = 1.0, **options: Any) -> None:
        super().__init__(_quantiles, _laws(centre, unit), **options)
        self.centre, self.unit = float(centre), float(unit)

    def simulate(
        self, params: Mapping[str, Any], n: int = 1, seed: int | None = None
    ) -> np.ndarray:
        """`n` values, for one value of each parameter or for `n` of each."""
        return self.run_simulator(self.repeated(params, n, 1), seed=seed)

    def set_units(self, x: Any) -> None:
        """Take the prior's units from `x`, as `fit` does. For a hierarchy, pass all its values."""
        centre, unit = _units(as_observed(x))
        record, factor = self.record.value, unit / self.unit
        shift = centre - factor * self.centre
        amortised = record.amortised and record.amortised.moved(
            beta=([shift, np.log(factor), 0, 0], [factor, 1, 1, 1]),
            values=([shift, 0, 0, 0], [factor, factor, 1, 1]),
            x=(shift, factor),
        )
        self.record.value = replace(record, amortised=amortised, rounds=[], result=None)
        self.round.assign(0)
        self.prior, self.centre, self.unit = Prior(_laws(centre, unit)), centre, unit
        self._prepared_for = None  # the compiled steps hold the prior

    def adapt(self, x: Any, y: Any) -> None:
        if self.fit_state.running:
            self.set_units(x)
        super().adapt(x, y)

    def _amortised_draws(self, n: int, read: Callable[[], Groups], seed: int | None) -> Draws:
        units: list[tuple[float, float]] = []

        def standardised() -> Groups:
            groups = read()
            units.extend(map(_units, groups))
            centres, scales = np.array(units)[groups.index].T[..., None]
            return replace(groups, x=self.centre + self.unit * (groups.x - centres) / scales)

        draws = super()._amortised_draws(n, standardised, seed)
        centres, scales = np.array(units).T[..., None]
        draws["a"] = centres + scales * (draws["a"] - self.centre) / self.unit
        draws["b"] *= scales / self.unit
        return draws

    def get_config(self) -> dict[str, Any]:
        config = super().get_config() | {"centre": self.centre, "unit": self.unit}
        return {key: value for key, value in config.items() if key != "prior"}


def _laws(centre: float, unit: float) -> dict[str, Any]:
    def law(family: Any, *arguments: float) -> Any:
        return family(*np.array(arguments, np.float64))

    return {
        "a": law(tfd.Normal, centre, unit),
        "b": law(tfd.LogNormal, np.log(unit) - 0.3, 0.7),
        "g": law(tfd.Normal, 0, 1.5),
        "k": law(tfd.LogNormal, -1, 0.6),
    }


def _units(x: np.ndarray) -> tuple[float, float]:
    seen = x[~np.isnan(x)]
    low, centre, high = np.quantile(seen.astype(np.float64), [0.25, 0.5, 0.75])
    if len(seen) < LEAST_VALUES or low == high:
        raise ValueError(
            f"A g-and-k law takes its units from at least {LEAST_VALUES} values whose quartiles "
            f"differ, but a data set has {len(seen):,} with the quartiles {low:g} and {high:g}. It "
            "is a law of continuous values."
        )
    return float(centre), float(high - low) / NORMAL_QUARTILES


def _quantiles(params: Params, rng: np.random.Generator) -> np.ndarray:
    z = rng.standard_normal(len(params["a"]))
    shape = (1 + 0.8 * np.tanh(params["g"] * z / 2)) * (1 + z * z) ** params["k"]
    return params["a"] + params["b"] * shape * z
