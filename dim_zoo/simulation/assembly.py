"""Putting together the head and q(β) of a `SimulatorModel`, and keeping what still serves."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from dim_zoo.data.observations import RowShapes
from dim_zoo.layers.embeddings import Embedding
from dim_zoo.simulation.families import Gaussian, GaussianMixture
from dim_zoo.simulation.heads.classifier import FactorisedHead
from dim_zoo.simulation.heads.encoding import Encoding
from dim_zoo.simulation.heads.stack import StackedHead
from dim_zoo.simulation.series import choice


def needs_stack(model: Any) -> str:
    """What of a model only the stacked head offers; empty if nothing."""
    needs = {
        "a stored table": model.has_table,
        "an embedding": model.embedding is not None,
        "a discrete parameter": model.prior.discrete.any(),
        "the published method": not model.strategy.stacked,
        "a pretrained stack": model.fit_state.running and model.record.value.pretrained,
    }
    return next((what for what, needed in needs.items() if needed), "")


def build_networks(
    model: Any, shapes: RowShapes, masked: bool, discrete: bool | None, direct: Any
) -> None:
    """With neither `discrete` nor `direct`, the head has no densities: it is a classifier alone."""
    size = model.prior.size
    record, stacked = model.record.value, model.layout and not model.is_direct
    if model.layout and model.shapes != shapes:
        record.amortised = choice.for_length(record.amortised, shapes)
    if model.posterior != "auto" and (direct is not None or discrete is not None):
        model.own_guide = GaussianMixture(size)
    elif direct is not None or discrete is not None:
        model.q = model.q if isinstance(model.q, GaussianMixture) else GaussianMixture(size)
    if direct is not None:
        model.ratio_head = model.direct_head(shapes, direct)
        return
    if stacked and (model.shapes, model.layout["masked"]) == (shapes, masked):
        classifier = getattr(model.ratio_head, "classifier", model.ratio_head)
    else:
        classifier = FactorisedHead(Embedding(shapes, 2 + masked, model.embedding), size)
        record.pretrained = None
    if discrete is None:
        model.ratio_head = classifier
        if isinstance(model.q, GaussianMixture):  # a file of format 1
            model.q = Gaussian(size)
        return
    model.ratio_head = StackedHead(classifier, model.prior, masked, discrete)
    if start := record.pretrained:  # only its classifier is kept
        record.pretrained = replace(start, encoding=Encoding(start.encoding.scaling))
