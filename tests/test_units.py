import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dim_zoo.layers.units import BINARY, COUNT, REAL, Units, white_level


def adapted(x, image=False):
    units = Units(np.asarray(x)[0].size, image)
    units.adapt(np.asarray(x), getattr(x, "columns", None))
    return units


@given(st.integers(-8, 8), st.sampled_from([0, 1000]), st.booleans())
def test_a_table_is_standardised_and_comes_back(power, shift, skewed):
    noise = np.random.default_rng(0).standard_normal((200, 2))
    x = np.c_[(np.exp(2 * noise) if skewed else noise) + shift, np.full(200, 7.5)] * 10.0**power
    units = adapted(x)
    scaled = units.to_network(x)
    np.testing.assert_allclose(scaled.std(0), [1, 1, 0], atol=1e-3)
    back = units.to_user(units.scaling().inverse(scaled), rounded=True)
    np.testing.assert_allclose(back, x, rtol=1e-4, atol=1e-5 * 10.0**power)


def test_each_column_gets_its_kind():
    rng = np.random.default_rng(0)
    columns = [rng.normal(size=500), rng.random(500) < 0.3, rng.poisson(4, 500)]
    kinds = adapted(np.stack([*columns, rng.integers(1, 6, 500)], 1)).kind.numpy()
    assert kinds.tolist() == [REAL, BINARY, COUNT, REAL]


@pytest.mark.parametrize(
    ("values", "white"),
    [([0, 0.8], 1), ([0, 16], 16), ([0, 90], 255), ([0.5, 254.5], 255)]
    + [([-1, 1], 0), ([0, 3.7], 0), ([0, 1e-6], 0), ([0, 4095], 0)],
)
def test_only_pixels_have_a_white_level(values, white):
    assert white_level(np.array(values)) == white


def test_pixels_may_come_on_either_scale_but_no_other():
    x = np.random.default_rng(0).integers(0, 256, (20, 64))
    for units in (adapted(x, image=True), adapted(x / 255, image=True)):
        for pixels in (x, x / 255):
            np.testing.assert_allclose(units.to_network(pixels), x / 255, atol=1e-6)
    with pytest.raises(ValueError, match="run from 0 to 1.5"):
        units.to_network(x / 170)


def test_reordered_columns_are_refused():
    table = pd.DataFrame({"a": [1.0, 2.5], "b": [3.0, 0.5]})
    with pytest.raises(ValueError, match="names and the order"):
        adapted(table).flatten(table[["b", "a"]])
