"""SciPy's laws as priors: SciPy's own density and draws, an exact Jacobian, and no code saved."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from dim_zoo.simulation.prior import Prior
from tests.prior_checks import check_draws, check_gradient, check_jacobian, check_reloading


class Rising(stats.rv_continuous):
    def _pdf(self, x):
        return 3 * x**2


GAPPED = stats.rv_histogram(([1, 0, 3], [0.0, 1.0, 2.0, 4.0]), density=False)
LAWS = {
    "line": stats.skewnorm(4, loc=1e3, scale=0.01),
    "heavy tails": stats.cauchy(1, 50),
    "lower bound": stats.gamma(a=[2, 3], loc=1, scale=4),
    "upper bound": stats.weibull_max(2.5),
    "interval": stats.truncnorm(-1, 2, 5, 3),
    "mixed supports": stats.genpareto([-0.3, 0.2]),
    "unreported bound": stats.pearson3(-0.8),
    "periodic": stats.vonmises(0.5),
    "slow quantiles": stats.gausshyper(13.7, 3.1, 2.5, 5.2),
    "histogram": GAPPED(loc=1, scale=2),
}
if hasattr(stats, "make_distribution"):
    GAMMA = stats.make_distribution(stats.gamma)
    LAWS |= {
        "variable": stats.Normal(mu=[1, 2], sigma=0.01),
        "made": stats.truncate(2 * GAMMA(a=2.0) + 1, lb=2),
        "mixture": stats.Mixture([stats.Normal(), stats.exp(stats.Normal())], weights=[0.3, 0.7]),
    }
MATRIX = [[1.0, 0.5], [0.5, 2.0]]


@pytest.mark.parametrize("name", LAWS)
def test_a_univariate_law_has_the_density_of_scipy(name):
    prior = Prior({"a": LAWS[name]})
    beta = check_draws(prior)[:5]
    values, density = prior.at(beta, jacobian=False)
    np.testing.assert_allclose(density, LAWS[name].logpdf(values).sum(1), atol=1e-8)
    check_jacobian(prior, beta)
    check_gradient(prior, beta)
    check_reloading(prior, beta)


@pytest.mark.parametrize(
    ("law", "free"),
    [
        (stats.multivariate_normal([0, 1], MATRIX), [0, 1]),
        (stats.multivariate_t([0, 1], MATRIX, df=2), [0, 1]),
        (stats.dirichlet([1, 2, 3]), [0, 1]),
        (stats.wishart(4, MATRIX), [0, 1, 3]),
    ],
)
def test_a_multivariate_law_has_the_density_of_scipy(law, free):
    prior = Prior({"a": law})
    beta = prior.sample(5, np.random.default_rng(0))
    expected = [law.logpdf(value) for value in prior.to_params(beta)["a"]]
    np.testing.assert_allclose(prior.at(beta, jacobian=False)[1], expected)
    check_jacobian(prior, beta, free)
    check_reloading(prior, beta)


@given(
    st.sampled_from(["gamma", "invgamma", "weibull_max", "t", "genextreme", "powerlaw"]),
    st.floats(0.7, 5),
    st.floats(-100, 100),
    st.floats(0.01, 100),
)
def test_a_quantile_comes_back_with_its_density(family, shape, loc, scale):
    law = getattr(stats, family)(shape, loc, scale)
    prior, values = Prior({"a": law}), law.ppf([0.05, 0.5, 0.9])
    back, density = prior.at(prior.to_beta({"a": values}), jacobian=False)
    np.testing.assert_allclose(back[:, 0], values, atol=1e-9)
    np.testing.assert_allclose(density, law.logpdf(values), atol=1e-5)


def test_a_value_outside_the_support_has_no_beta():
    prior = Prior({"a": stats.uniform(1, 2), "b": GAPPED})
    beta = prior.to_beta({"a": [0.5, 2.0, 3.5], "b": [0.5, 1.5, 3.0]})
    assert np.isfinite(beta).tolist() == [[False, True], [True, False], [False, True]]
    assert prior.bounded().all()


def test_a_class_of_the_users_is_drawn_from_but_not_saved():
    prior = Prior({"a": Rising(a=0, b=1)()})
    draws = prior.to_params(prior.sample(4000, np.random.default_rng(0)))["a"]
    assert stats.kstest(draws**3, "uniform").pvalue > 0.01
    with pytest.raises(ValueError, match="holds no code"):
        prior.require_savable()


def test_a_saved_fold_is_used_as_it_is():
    ((name, law),) = Prior({"a": stats.cauchy()}).described()
    prior = Prior(Prior.from_description([[name, law | {"fold": [[1.0], [3.0], [1.0]]}]]))
    assert prior.to_params(np.ones((1, 1)))["a"] == pytest.approx(1 + 3 * np.sinh(1))


@pytest.mark.parametrize(
    ("law", "message"),
    [
        (stats.norm, "not frozen"),
        (stats.multivariate_normal, "not frozen"),
        (stats.poisson, "not frozen"),
        (stats.multinomial(3, [0.5, 0.5]), "continuous"),
        (stats.gamma(-1), "varied, finite"),
        (stats.norm(0, -1), "varied, finite"),
        (stats.vonmises(1, scale=2), "vonmises_line"),
        (Rising(a=0, b=2)(), "integrate to 1, but it gives 8"),
        (stats.multivariate_normal([0, 0], np.ones((2, 2)), allow_singular=True), "singular"),
        (stats.invwishart(4, MATRIX), "invwishart"),
    ],
)
def test_a_law_without_a_usable_density_is_refused(law, message):
    with pytest.raises(ValueError, match=message):
        Prior({"a": law})


@pytest.mark.parametrize(
    "law", [{"kind": "scipy", "family": "test"}, {"kind": "variable", "make": "test"}]
)
def test_a_file_can_name_only_a_law(law):
    with pytest.raises(ValueError, match="no law of SciPy"):
        Prior(Prior.from_description([["a", law | {"arguments": {}, "fold": 0}]]))
