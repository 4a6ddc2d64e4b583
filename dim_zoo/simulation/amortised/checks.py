"""The check that comes with each amortised posterior, and the draws that carry it."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from dim_zoo.simulation.misspecification import MisfitWarning
from dim_zoo.simulation.prior import Params
from dim_zoo.simulation.settings import BEARABLE, MISFIT_LEVEL


class BeyondTrainingWarning(UserWarning):
    """Data go beyond what a pretrained head was trained for, so their posterior was widened."""


@dataclass
class Check:
    """`effective_observations` is what the posterior counts, of the `observations` given."""

    observations: int
    effective_observations: float
    p_value: float
    cause: str = ""  # of a misfit, or of rows that were left out

    @property
    def misfit(self) -> bool:
        return self.p_value < MISFIT_LEVEL

    @property
    def flagged(self) -> bool:
        return self.misfit or self.effective_observations < BEARABLE * self.observations

    @property
    def message(self) -> str:
        worth = f"{self.effective_observations:,.{0 if self.effective_observations > 10 else 1}f}"
        widened = f"The posterior was widened, as if of {worth} of the {self.observations:,} rows"
        if self.misfit:
            return (
                f"The model does not fit (p = {self.p_value:.2g}): {self.cause} {widened}, and "
                "may be wrong."
            )
        cause = self.cause or (
            "The head's own error limits what it can say of these data. `fit` them, or pretrain "
            "for longer."
        )
        return f"{cause} {widened}." if self.flagged else ""


class Draws(dict):
    """Posterior draws by name. `checks` is a DataFrame with a row for each data set."""

    def __init__(self, params: Params, checks: pd.DataFrame | None = None) -> None:
        super().__init__(params)
        self.checks = checks


def table(checks: Sequence[Check], labels: Any) -> pd.DataFrame:
    names = ("observations", "effective_observations", "p_value", "misfit", "flagged", "message")
    return pd.DataFrame([{name: getattr(c, name) for name in names} for c in checks], labels)


def warn(checks: pd.DataFrame, stacklevel: int) -> None:
    """One warning for each kind of flag, with the worst data set's message."""
    misfits = checks[checks.misfit].sort_values("p_value")
    chance = f" Chance alone would flag up to {MISFIT_LEVEL:.0%}."
    for found, category, remark in (
        (misfits, MisfitWarning, chance),
        (checks[checks.flagged & ~checks.misfit], BeyondTrainingWarning, ""),
    ):
        if len(found):
            which = f"{len(found):,} of {len(checks):,} data sets are flagged; see `.checks`."
            start = f"{which}{remark} For {found.index[0]}: " if len(checks) > 1 else ""
            warnings.warn(start + found.message.iloc[0], category, stacklevel=stacklevel + 1)
