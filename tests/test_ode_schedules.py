"""What modellers ask of an `ODEModel`, each against a closed form or SciPy."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats
from tensorflow_probability import distributions as tfd

import dim_zoo as dz
from dim_zoo.dynamics import Equation, solve
from dim_zoo.dynamics.measurement import NOISE_LAWS, Law
from dim_zoo.dynamics.stiff import rosenbrock_step

PRIOR = {"rate": tfd.LogNormal(-1.0, 0.5)}


def decay(t, state, params):
    return -params["rate"] * state[0]


def test_each_series_has_its_own_times_doses_and_covariates():
    model = dz.ODEModel(
        decay,
        PRIOR,
        4,
        {"amount": "loaded"},
        doses="amount",
        covariates=["loaded", "weight"],
        observe=lambda t, state, params: state[0] / params["weight"],
    )
    times, doses = [[1, 2, 3, 7], [0.5, 4, 6]], ([[0, 2, 2.5], [0]], [[10, 5, 1], [3]])
    context = model.context(times=times, amount=doses, loaded=[0, 2], weight=[2, 4])
    x = model.simulate({"rate": 0.3}, context=context)

    def left(t, given):  # a dose comes just after a measurement at its time
        return sum(amount * np.exp(-0.3 * (t - at)) for at, amount in given if at < t)

    first = [left(t, [(0, 10), (2, 5), (2.5, 1)]) / 2 for t in times[0]]
    np.testing.assert_allclose(x[0], first, rtol=1e-4)
    np.testing.assert_allclose(x[1, :3], [left(t, [(0, 5)]) / 4 for t in times[1]], rtol=1e-4)


def test_an_input_holds_each_value_from_its_time_on():
    model = dz.ODEModel(
        lambda t, state, params: params["flow"],
        PRIOR,
        [0, 1, 2, 5],
        {"volume": 0},
        inputs="flow",
        observe=lambda t, state, params: {"volume": state[0], "flow": params["flow"] + 0 * t},
    )
    x = model.simulate({"rate": 1.0}, context={"flow": ([[3, 0.5], [1]], [[-1, 2], [4]])})
    np.testing.assert_allclose(x[..., 0], [[0, 1, 3, 3], [0, 0, 4, 16]], atol=1e-4)
    np.testing.assert_allclose(x[..., 1], [[0, 2, 2, -1], [0, 4, 4, 4]])


def test_process_noise_has_its_variance_at_each_series_own_times():
    model = dz.ODEModel(decay, PRIOR, 2, {"z": 0}, diffusion=1.0, start_time=0, observed="z")
    times = np.tile([[0.2, 0.5], [1.0, 3.0]], (2048, 1))
    x = model.simulate({"rate": 0.5}, context={"times": times}).reshape(-1, 2, 2)
    np.testing.assert_allclose(x.var(0), 1 - np.exp(-times[:2]), rtol=0.1)


@pytest.mark.parametrize("own", [False, True])
def test_incidence_is_the_integral_of_a_rate_between_two_times(own):
    times = np.array([1.0, 2, 5, 40])
    model = dz.ODEModel(
        decay,
        PRIOR,
        4 if own else times,
        {"z": 1e6},
        observe=lambda t, state, params: {"lost": params["rate"] * state[0], "left": state[0]},
        incidence="lost",
    )
    x = model.simulate({"rate": 0.5}, context={"times": times} if own else None)[0]
    left = 1e6 * np.exp(-0.5 * np.append(0, times))
    np.testing.assert_allclose(x, np.stack([-np.diff(left), left[1:]], 1), rtol=3e-4)


def test_seir_counts_new_cases_as_scipy_does_and_survives_a_file(tmp_path):
    def drift(_, z):
        return [-0.9 * z[0] * z[2], 0.9 * z[0] * z[2] - 0.3 * z[1], 0.3 * z[1] - 0.2 * z[2]]

    days = np.arange(0, 50, 7)
    path = integrate.solve_ivp(drift, (0, 49), [0.998, 0, 0.002], t_eval=days, rtol=1e-9).y
    expected = -0.5 * 50_000 * np.diff(path[0] + path[1])
    settings = {"population": 50_000, "infected": 100, "incidence": True, "reporting": 0.5}
    dz.SEIR(days[1:], **settings).save(tmp_path / "seir.keras")
    truth = {"contact": 0.9, "onset": 0.3, "recovery": 0.2, "noise": 0.3}
    x = dz.load(tmp_path / "seir.keras").simulate(truth, 4096)
    np.testing.assert_allclose(x.mean(0), expected, rtol=0.02)
    np.testing.assert_allclose(x.var(0), expected + (0.3 * expected) ** 2, rtol=0.1)


def test_the_stiff_solver_solves_robertsons_problem():
    def drift(t, y, params):
        slow, middle, fast = params["rate"] * y[0], 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
        return [middle - slow, slow - middle - fast, fast]

    times = np.geomspace(1e-3, 1e9, 13)
    exact = integrate.solve_ivp(
        drift, (0, 1e9), [1, 0, 0], "Radau", times, args=({"rate": 0.04},), rtol=1e-9, atol=1e-18
    ).y.T
    model = dz.ODEModel(drift, PRIOR, times, [1, 0, 0], start_time=0, solver="rosenbrock")
    np.testing.assert_allclose(model.simulate({"rate": 0.04})[0], exact, rtol=1e-4)
    start, equation = tf.unstack(tf.eye(3, 1)), Equation(drift, {"rate": 0.04})
    assert np.isnan(tf.function(lambda: solve(equation, start, [0, 1e3]))()[0, 1]).all()


def test_the_stiff_step_has_order_three():
    equation = Equation(lambda t, y, _: [tf.cos(t) * y[0] * y[1], -y[1] + 0 * t], {})
    exact = np.exp(integrate.quad(lambda t: np.cos(t) * np.exp(-t), 0, 1)[0])
    errors = []
    for steps in (8, 16):
        x, h = tf.unstack(tf.ones((2, 1), tf.float64)), tf.constant([1 / steps], tf.float64)
        for i in range(steps):
            x = rosenbrock_step(equation, i * h, tuple(x), h)[0]
        errors.append(abs(x[0][0] - exact))
    assert np.log2(errors[0] / errors[1]) == pytest.approx(3, abs=0.3)


@given(st.sampled_from(NOISE_LAWS), st.floats(0.05, 0.9), st.floats(0.05, 2), st.integers(0, 99))
def test_a_measurements_law_is_scipys(name, level, scale, seed):
    law, level = Law(name, 20 if name == "binomial" else None), level * (1 + 30 * (name[0] != "b"))
    exact = {
        "normal": stats.norm(level, scale),
        "lognormal": stats.lognorm(scale, 0, level),
        "poisson": stats.poisson(level),
        "binomial": stats.binom(20, level),
        "negative_binomial": stats.nbinom(scale**-2, 1 / (1 + level * scale**2)),
    }[name]
    x = law.sample(np.full(2000, level), scale, np.random.default_rng(seed))
    counts = hasattr(exact, "logpmf")
    density = exact.logpmf(x) if counts else exact.logpdf(x)
    np.testing.assert_allclose(law.log_density(x, level, scale), density, atol=1e-4)
    np.testing.assert_allclose(law.cell(x, level, scale), exact.cdf([x - counts, x]), atol=1e-5)
    assert law.cell(x, level, scale).mean() == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"observe": lambda t, z, p: 1.0}, r"`observe` must give a tensor \[B\]"),
        ({"observe": lambda t, z, p: tf.zeros((3, 4))}, "gave shapes"),
        ({"observe": lambda t, z, p: [z[0], z[0]], "observed": ["a"]}, r"\['a'\]"),
        ({"observe": "z"}, "name them in `observed`"),
        ({"incidence": True}, "no `observe`"),
        ({"incidence": True, "observe": decay, "start_time": 0}, "must come before"),
        ({"noise_law": "negative_binomial"}, "no `noise`"),
        ({"covariates": "rate"}, "used twice"),
        ({"doses": "gut"}, "`doses` must be one of 'z'"),
    ],
)
def test_a_design_without_meaning_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        dz.ODEModel(decay, PRIOR, [0, 1], {"z": 1}, **settings)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"times": [[0, 1]]}, r"its own \['times', 'z'\]"),
        ({"times": [[1, 0.5]], "z": (0, 1)}, "increasing"),
        ({"times": [[0, 1]], "z": 5}, "a pair"),
        ({"times": [[0, 1]], "z": (-1, 5)}, "before `start_time`"),
        ({"times": [[0, 1], [0, 2]], "z": ([0, 1, 2], 5)}, "share is a row"),
        ({"times": [[0, 1]], "z": (0, np.nan)}, "finite value"),
    ],
)
def test_a_bad_schedule_is_refused(given, message):
    model = dz.ODEModel(decay, PRIOR, 2, {"z": 0}, doses="z", start_time=0)
    with pytest.raises(ValueError, match=message):
        model.context(given)


def test_a_clone_counts_its_own_population():
    model = dz.SIR([0], population=100, infected=50, tested=None, noise_law="poisson")
    x = model.clone(population=10_000).simulate({"contact": 0.5, "recovery": 0.2}, 1000)
    assert x.mean() == pytest.approx(50, abs=1)


def test_plain_counts_are_not_taken_for_tests():
    with pytest.raises(ValueError, match="tested=None"):
        dz.SIR(range(3), population=763).fit([3, 8, 26])
