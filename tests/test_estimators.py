import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import parametrize_with_checks

import dim_zoo as dz


def test_a_cloned_pipeline_learns_a_rule_of_text_and_numbers():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"site": rng.choice(["p", "q"], 900), "dose": rng.normal(size=900)})
    y = np.where((x.site == "p") == (x.dose > 0), "well", "ill")
    columns = make_column_transformer((OneHotEncoder(), ["site"]), remainder="passthrough")
    pipeline = clone(make_pipeline(columns, dz.BayesianGANClassifier(epochs=5)))
    assert pipeline.fit(x[:600], y[:600]).score(x[600:], y[600:]) > 0.95
    assert pipeline.classes_.tolist() == ["ill", "well"]


def test_the_regressor_reads_a_few_whole_numbers_as_amounts():
    x = np.random.default_rng(0).uniform(0, 4, (500, 1))
    predicted = dz.BayesianGANRegressor(epochs=5).fit(x, x.round()).predict([[1.0], [3.0]])
    np.testing.assert_allclose(predicted, [[1], [3]], atol=0.15)


@pytest.mark.scale
@parametrize_with_checks([dz.BayesianGANClassifier(), dz.BayesianGANRegressor()])
def test_the_conventions_of_scikit_learn(estimator, check):
    check(estimator)
