"""NumPy results that are saved with a model's weights, though their shapes depend on the fit."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable, Iterable
from typing import Any

import keras
import numpy as np

from dim_zoo.data.observations import RowShapes
from dim_zoo.data.scaling import ColumnScaling, Scaling
from dim_zoo.simulation.amortised.covariates import Covariates
from dim_zoo.simulation.amortised.density import MixtureDensity
from dim_zoo.simulation.amortised.errors import ErrorMap
from dim_zoo.simulation.amortised.head import Design
from dim_zoo.simulation.amortised.posterior import Amortised
from dim_zoo.simulation.amortised.rows import RowFormat
from dim_zoo.simulation.calibration.edges import Edge
from dim_zoo.simulation.calibration.regression import Calibration
from dim_zoo.simulation.calibration.tilt import Tilt
from dim_zoo.simulation.cells import Cells
from dim_zoo.simulation.direct.result import Drawn
from dim_zoo.simulation.format_1 import FORMAT_1
from dim_zoo.simulation.heads.encoding import Columns, Encoding
from dim_zoo.simulation.heads.reader import Observed
from dim_zoo.simulation.heads.summaries import Summaries
from dim_zoo.simulation.locals import LocalPosterior
from dim_zoo.simulation.misspecification import Misfit
from dim_zoo.simulation.mixture import Mixture
from dim_zoo.simulation.polynomials import Basis
from dim_zoo.simulation.posterior import Likelihood
from dim_zoo.simulation.result import Report, Result
from dim_zoo.simulation.rounds import FitRecord, Round, Simulations
from dim_zoo.simulation.series.head import SeriesDesign
from dim_zoo.simulation.series.past import Past
from dim_zoo.simulation.series.start import Start
from dim_zoo.simulation.survival import Survival

CLASSES = (
    *(FitRecord, Round, Simulations, Result, Report, Misfit, Likelihood, Observed, Calibration),
    *(Survival, Basis, Mixture, Encoding, Columns, Summaries, Scaling, ColumnScaling),
    *(LocalPosterior, Tilt, Edge, Cells),
    *(Amortised, Design, RowFormat, Covariates, MixtureDensity, ErrorMap),
    *(Drawn, SeriesDesign, Past, Start, RowShapes),
)


class Record(keras.Layer):
    """Holds `value`: dataclasses, lists, dicts, arrays and scalars, nested to any depth.

    It is stored as arrays and JSON. Loading builds only the dataclasses in `classes`.
    """

    def __init__(self, value: Any, classes: Iterable[type]) -> None:
        super().__init__(name="record")
        self.value = value
        self._readers = {cls.__name__: cls for cls in classes}.copy  # Keras would wrap a dict
        self.built = True

    def save_own_variables(self, store: Any) -> None:
        arrays: list[np.ndarray] = []

        def encode(value: Any) -> Any:
            if isinstance(value, np.generic):
                return value.item()
            if isinstance(value, np.ndarray):
                arrays.append(value)
                return {"__array__": len(arrays) - 1}
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            return {"__class__": type(value).__name__, **fields}

        store["outline"] = np.frombuffer(json.dumps(self.value, default=encode).encode(), np.uint8)
        for i, array in enumerate(arrays):
            store[str(i)] = array

    def load_own_variables(self, store: Any) -> None:
        outline = np.array(store["outline"]).tobytes()
        readers: dict[str, Callable[..., Any]] = {**self._readers()}
        if outline.startswith(b'{"__class__": "State", "ledger"'):
            readers |= FORMAT_1

        def decode(entry: dict[str, Any]) -> Any:
            if "__array__" in entry:
                return np.array(store[str(entry["__array__"])])
            return readers[entry.pop("__class__")](**entry) if "__class__" in entry else entry

        self.value = json.loads(outline, object_hook=decode)
