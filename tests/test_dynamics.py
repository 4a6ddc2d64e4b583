import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from dim_zoo.dynamics import Equation, equations, noise, solve, solvers

SEED = (3, 4)


def compiled_solve(equation, start, rows, times, **options):
    @tf.function(jit_compile=True, autograph=False)
    def run(start, seed):
        return solve(equation, tuple(tf.unstack(start)), times, seed=seed, **options)

    start = np.broadcast_to(np.float32(start).reshape(len(start), -1), (len(start), rows))
    return run(tf.constant(start), tf.constant(SEED)).numpy().astype(np.float64)


def test_threefry_gives_the_published_test_vector():
    words = tf.constant([0x13198A2E, 0x03707344, 0x243F6A88, 0x85A308D3], tf.uint32)
    assert [int(w) for w in noise.threefry(words[:2], words[2], words[3])] == [
        0xC4923A9C,
        0x483DF7A0,
    ]


def test_normals_are_normal_and_independent_across_streams_and_seeds():
    draws = np.stack(
        [noise.normal([100_000], tf.constant(s), i) for s in ([0, 0], [0, 1]) for i in (-1, 0)]
    )
    assert stats.kstest(draws.ravel(), "norm").pvalue > 0.01
    np.testing.assert_allclose(np.cov([*draws, np.roll(draws[0], 1)]), np.eye(5), atol=0.015)


@pytest.mark.parametrize(
    ("step", "order"),
    [
        (lambda *args: solvers.rk4_step(*args)[0], 4),
        (lambda *args: solvers.euler_maruyama_step(*args, None), 1),
    ],
)
def test_order_on_a_nonlinear_equation_that_depends_on_time(step, order):
    equation = Equation(lambda t, state, params: [-2 * t * state[0] ** 2], {})

    def error(steps):
        x, h = (tf.ones([1], tf.float64),), np.float64(2 / steps)
        for i in range(steps):
            x = step(equation, i * h, x, h)
        return abs(float(x[0][0]) - 1 / 5)

    assert np.log2(error(32) / error(64)) == pytest.approx(order, abs=0.2)


def test_ode_error_is_small_beside_the_posterior_of_100000_series():
    """The error, as a shift of the rates under 10% noise, is under a tenth of their spread."""
    rates = {"birth": 0.55, "predation": 0.028, "death": 0.8, "conversion": 0.024}
    times = np.arange(21.0)

    def exact(params):
        return np.log(
            integrate.solve_ivp(
                lambda t, x: equations.lotka_volterra(t, x, params),
                (0, 20),
                [34.0, 6.0],
                "DOP853",
                times,
                rtol=1e-11,
                atol=1e-11,
            ).y.T.ravel()
        )

    ours = compiled_solve(Equation(equations.lotka_volterra, rates), [34, 6], 1, times)
    slopes = np.stack([exact({**rates, k: v * 1.0001}) - exact(rates) for k, v in rates.items()], 1)
    shift = np.linalg.qr(slopes)[0].T @ (np.log(ours.ravel()) - exact(rates))
    assert np.sqrt(np.mean(shift**2)) < 0.1 * 0.1 / np.sqrt(100_000)


def test_each_row_sets_its_own_step_and_fails_alone():
    square = Equation(lambda t, state, params: [state[0] ** 2], {})
    start = np.array([[-1e4, -1.0, 0.0, 0.4, 0.6]])
    end = compiled_solve(square, start, 5, [2.0], start_time=0)[:, 0, 0]
    np.testing.assert_allclose(end[:4], (start / (1 - 2 * start))[0, :4], rtol=3e-5)
    assert np.isnan(end[4])  # it blows up at t = 5/3


def test_variables_can_grow_from_zero_under_a_forcing():
    chain = Equation(lambda t, x, params: [tf.sin(9 * t), x[0], x[1]], {})
    end = compiled_solve(chain, [0, 0, 0], 1, [0, 1.0])[0, 1]
    exact = [(1 - np.cos(9)) / 9, (1 - np.sin(9) / 9) / 9, (0.5 - (1 - np.cos(9)) / 81) / 9]
    np.testing.assert_allclose(end, exact, rtol=1e-4)


@pytest.mark.parametrize(("solver", "step"), [("rk4", None), ("euler_maruyama", 0.25)])
def test_ornstein_uhlenbeck_moments(solver, step):
    equation = Equation(lambda t, state, params: [-state[0]], {}, diffusion=[0.5])
    end = compiled_solve(equation, [2], 1_000_000, [0, 1.0], solver=solver, step=step)[:, 1, 0]
    if solver == "rk4":
        mean, variance = 2 / np.e, 0.25 * (1 - np.exp(-2)) / 2
    else:
        mean, variance = 2 * 0.75**4, 0.25 * 0.25 * sum(0.75 ** (2 * k) for k in range(4))
    assert end.mean() == pytest.approx(mean, abs=1e-3)
    assert end.var() == pytest.approx(variance, rel=4e-3)


def test_noise_that_depends_on_the_state_has_weak_order_two():
    """dx = 0.8 x dW and dy = x dV give E x² = exp(0.64 t) and E y² = ∫ E x² dt."""
    equation = Equation(lambda t, x, params: [0, 0], {}, lambda t, x, params: [0.8 * x[0], x[0]])
    end = compiled_solve(equation, [1, 0], 1_000_000, [0, 1.0])[:, 1]
    exact = [np.exp(0.64), np.expm1(0.64) / 0.64]
    np.testing.assert_allclose((end**2).mean(0), exact, rtol=0.012)  # order one misses by 5%


def test_positive_states_are_reflected_brownian_motion():
    equation = Equation(lambda t, state, params: [0], {}, diffusion=[1.0], positive=True)
    end = compiled_solve(equation, [0.5], 50_000, [0, 1.0])[:, 1, 0]
    assert stats.kstest(end, stats.foldnorm(0.5).cdf).pvalue > 0.01


@given(
    gaps=st.lists(st.floats(0.01, 10), min_size=1, max_size=8),
    step=st.none() | st.floats(0.05, 20),
    solver=st.sampled_from(solvers.SOLVERS),
)
def test_a_plan_gives_each_gap_its_full_drift_and_noise(gaps, step, solver):
    _, spans, noise_spans, slots = solvers.plan(np.cumsum(gaps), 0, step, solver, noisy=True)
    for column in (spans, noise_spans):
        np.testing.assert_allclose(np.bincount(slots.astype(int), column), gaps)
    assert spans.max() <= (step or np.inf) * 1.00001


@pytest.mark.parametrize(
    ("times", "step", "message"),
    [
        ([0, 2, 1], None, "increasing"),
        ([0, np.nan], None, "finite"),
        ([], None, "list of numbers"),
        ([0, 1], 0, "positive"),
        ([0, 1], 1e-9, "limit"),
    ],
)
def test_bad_times_are_refused(times, step, message):
    with pytest.raises(ValueError, match=message):
        solvers.plan(times, None, step, "rk4", noisy=True)
