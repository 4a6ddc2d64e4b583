"""Which of several fitted simulator models the data favour."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from dim_zoo.data.checks import check_count
from dim_zoo.diagnostics.draws import Summary
from dim_zoo.inference.seeds import generator
from dim_zoo.simulation.budget import MIN_SIMULATIONS
from dim_zoo.simulation.evidence import log_evidence
from dim_zoo.simulation.misspecification import MisfitWarning


def compare(
    models: Mapping[str, Any],
    x: Any,
    context: Any = None,
    mask: Any = None,
    simulations: int | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Bayes factors between simulator models that were each fitted to `x`.

    Returns a row for each model, in the order given:

    - `log_bayes_factor`: its log evidence less that of the best model, so 0 or negative.
    - `standard_error`: of that difference, from the networks and the finite simulations.
    - `probability`: of the model, if all were equally likely before the data.
    - `lower_bound`: whether the best model may lead it by much more than is shown.
    - `misfit`: whether its own test rejected it. If that holds for all, there is a warning too.

    Args:
        context: the covariates of the models that have any, or a dict of them by model.
        simulations: the most further runs of each simulator; by default its own cap, if it has one.
    """
    if not isinstance(models, Mapping) or len(models) < 2:
        raise ValueError(
            "`models` must be a dict of two or more fitted models by name, such as "
            f"{{'normal': first, 'laplace': second}}, but it is {str(models)[:80]}."
        )
    if simulations is not None:
        simulations = check_count(simulations, "simulations", MIN_SIMULATIONS)
    rivals = {name: _rival(name, model, x, context, mask) for name, model in models.items()}
    evidence = log_evidence(rivals, simulations, generator(seed, "compare"))

    best = evidence.logs.argmax()
    others = np.arange(len(models)) != best
    table = Summary(
        {
            "log_bayes_factor": evidence.logs - evidence.logs[best],
            "standard_error": others * np.sqrt(evidence.variances + evidence.variances[best]),
            "probability": special.softmax(evidence.logs),
            "lower_bound": others & evidence.beyond,
            "misfit": [model.misfit.rejected for model in models.values()],
        },
        pd.Index(list(models), name="model"),
    )
    table.attrs["notes"] = _notes(table, list(models)[best], list(models.values())[best].misfit)
    if table["misfit"].all():
        warnings.warn(table.attrs["notes"][0], MisfitWarning, stacklevel=2)
    return table


def _rival(name: str, model: Any, x: Any, context: Any, mask: Any) -> Any:
    if not hasattr(model, "as_rival"):
        raise ValueError(f"Only simulator models can be compared, but {name!r} is {model!r:.80}.")
    try:
        model.require_fitted()
        own = context.get(name) if isinstance(context, Mapping) else context
        return model.as_rival(x, None if model.shapes.context is None else own, mask)
    except ValueError as error:
        raise ValueError(f"The model {name!r} cannot be compared. {error}") from None


def _notes(table: pd.DataFrame, best: str, misfit: Any) -> list[str]:
    notes = []
    if table["misfit"].all():
        notes.append(
            "No model fits: each one failed its misfit test, so the best is only the least wrong."
        )
    elif misfit.rejected:
        notes.append(f"The best model, {best!r}, does not fit: it failed its misfit test.")
    elif not misfit.tested:
        notes.append(f"Whether the best model, {best!r}, fits at all was not tested.")
    if bounded := list(table.index[table["lower_bound"]]):
        notes.append(
            f"The lead over {bounded} is a lower bound: simulations hardly ever gave a value like "
            "some of the observations."
        )
    if close := list(table.index[-table["log_bayes_factor"] < 2 * table["standard_error"]]):
        notes.append(f"The lead over {close} is within two standard errors of zero.")
    return notes
