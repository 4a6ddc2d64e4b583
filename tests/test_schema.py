"""The description of a table's columns, and the maps that follow from it."""

import datetime
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from dim_zoo.data.fields import find_fields
from dim_zoo.data.schema import Schema
from dim_zoo.layers.coordinates import Coordinates
from dim_zoo.layers.table_units import TableUnits

N = 60
_rng = np.random.default_rng(0)
_days = pd.Series(pd.date_range("2020-03-01", periods=N))
_gaps = np.arange(N) % 7 == 3
EVERY_KIND = pd.DataFrame(
    {
        "float32": _rng.normal(size=N).astype("float32"),
        "small": _rng.integers(0, 200, N).astype("uint8"),
        "nullable": pd.Series(_rng.integers(5, size=N), dtype="Int64").mask(_gaps),
        "truth": _rng.random(N) < 0.5,
        "maybe": pd.Series(_rng.random(N) < 0.5, dtype="boolean").mask(_gaps),
        "text": pd.Series(list("aé字") * 20).mask(_gaps),
        "mixed": pd.Series(["a", 1, 2.5] * 20, dtype=object),
        "ordered": pd.Categorical(list("zy") * 30, ["z", "unused", "y"], ordered=True),
        "bins": pd.cut(_rng.random(N), 3),
        "day": _days.mask(_gaps),
        "zoned": _days.dt.tz_localize("Europe/Berlin"),
        "month": pd.date_range("1990-01-01", periods=N, freq="MS"),
        "date": [datetime.date(2020, 1, 1 + i % 28) for i in range(N)],
        "written": _days.dt.strftime("%d/%m/%Y").mask(_gaps),
        "quarter": pd.period_range("2020Q1", periods=4, freq="Q").repeat(15),
        7: pd.to_timedelta(_rng.integers(1000, size=N), "s"),
    }
)


def units_of(data):
    schema = Schema.describe(data)
    x = schema.numbers(data)
    units = TableUnits(x.shape[1:], schema, find_fields(schema, x))
    units.adapt(x)
    return units, x


def test_every_kind_of_column_comes_back_from_numbers_and_from_points():
    config = json.loads(json.dumps(Schema.describe(EVERY_KIND).get_config()))
    units, x = units_of(EVERY_KIND)
    pd.testing.assert_frame_equal(Schema.from_config(config).restore(x), EVERY_KIND)
    coordinates = Coordinates(units)
    coordinates.adapt(x, np.random.default_rng(0))
    scores, levels = coordinates.fields(coordinates.point(*coordinates.boxes(units.read(x)), 0.5))
    back = units.join(units.numbers(scores), levels, gaps=True).numpy()
    pd.testing.assert_frame_equal(units.schema.restore(back), EVERY_KIND, atol=1e-3)


@settings(max_examples=20)
@given(st.integers(-8, 8), st.sampled_from([0, 1e6]), st.sampled_from([0, 0.8]), st.integers(0, 3))
def test_normal_scores_give_back_a_columns_law(power, shift, zeros, kind):
    rng = np.random.default_rng(kind)
    law = (stats.norm(), stats.lognorm(2), stats.uniform(), stats.cauchy())[kind]
    x = np.where(rng.random(2000) < zeros, 0, (law.rvs(2000, rng) + shift) * 10.0**power)
    units, _ = units_of(x[:, None])
    drawn = units.numbers(rng.standard_normal((4000, 1))).numpy().ravel()
    assert x.min() <= drawn.min() and drawn.max() <= x.max()
    assert np.mean(drawn == 0) == pytest.approx(zeros, abs=0.04)
    assert stats.ks_2samp(drawn, x).statistic < 0.12


@pytest.mark.parametrize("step", [0.01, 0.25, 1, 500])
def test_a_columns_precision_is_kept(step):
    x = (np.random.default_rng(0).normal(0, 300, (500, 1)).round() * step).round(2)
    drawn = units_of(x)[0].numbers(np.random.default_rng(1).normal(size=(500, 1))).numpy()
    np.testing.assert_array_equal(drawn, ((drawn / step).round() * step).round(2))
    assert not np.isin(drawn, x).all()


def test_indicators_are_grouped_by_design_and_not_by_chance():
    rng = np.random.default_rng(0)
    whole, dropped = np.eye(3)[rng.integers(3, size=400)], np.eye(4)[rng.integers(4, size=400), 1:]
    x = np.c_[whole, dropped, np.eye(400)[:, :2]]
    assert find_fields(Schema(), x)["groups"] == [[0, 1, 2], [3, 4, 5], [6], [7]]
