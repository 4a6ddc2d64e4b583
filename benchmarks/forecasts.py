"""Forecasts of many series: the coverage of 90% bands, and the log score beside the exact one.

    python -m benchmarks.forecasts [arma volatility reverting]

Each series is new, and continues from its own past. The model was fitted to one other series with
the same truth, and the exact forecast knows that truth. A forecast's density is a Gaussian mixture
fitted to its draws, step by step.
"""

import sys

import numpy as np
from scipy import signal, special, stats
from tensorflow_probability import distributions as tfd

import dim_zoo as dz
from benchmarks.series import build
from benchmarks.series_problems import SERIES
from dim_zoo.simulation.mixture import fit_mixture

COUNT, STEPS, AHEAD, DRAWS = 200, 2000, 10, 2000
RATE, PUSH, NOISE = 0.3, 0.8, 0.4


def _arma(b, x, future):
    memory, moving, noise = *np.tanh(b[1:3]), np.exp(b[3])
    shocks = signal.lfilter([1, -memory], [1, moving], x - b[0])
    mean = b[0] + (memory * (x[-1] - b[0]) + moving * shocks[-1]) * memory ** np.arange(AHEAD)
    response = signal.lfilter([1, moving], [1, -memory], np.eye(AHEAD)[0])
    return stats.norm.logpdf(future, mean, noise * np.sqrt(np.cumsum(response**2)))


def _volatility(b, x, future):
    grid, memory = np.linspace(-4.5, 4.5, 64), special.expit(b[1])
    move = special.softmax(-0.5 * (grid - memory * grid[:, None]) ** 2 / (1 - memory**2), 1)
    belief, spreads = np.full(64, 1 / 64), np.exp((b[0] + np.exp(b[2]) * grid) / 2)
    for seen in stats.norm.pdf(x[-300:, None], 0, spreads):
        belief = belief * seen / (belief @ seen) @ move
    beliefs = [belief @ np.linalg.matrix_power(move, k) for k in range(AHEAD)]
    return np.log(np.sum(beliefs * stats.norm.pdf(future[:, None], 0, spreads), 1))


def _reverting(x, future):
    """The Kalman filter of an Ornstein-Uhlenbeck process that starts at 0."""
    mean, variance, kept, logs = 0.0, 0.0, np.exp(-RATE), []
    for t, value in enumerate([*x, *future]):
        logs.append(stats.norm.logpdf(value, mean, (variance + NOISE**2) ** 0.5))
        gain = variance / (variance + NOISE**2) * (t < len(x))
        mean = kept * (mean + gain * (value - mean))
        variance = kept**2 * variance * (1 - gain) + PUSH**2 * (1 - kept**2) / (2 * RATE)
    return np.array(logs[len(x) :])


def problem(name, rng):
    """A model to fit, series that go on past its times, and their exact log scores."""
    if name in SERIES:
        own, exact = SERIES[name], {"arma": _arma, "volatility": _volatility}[name]
        series = own.simulate(np.tile(own.truth, (COUNT + 1, 1)), rng, STEPS + AHEAD)
        return build(own, STEPS, simulations=2000), series, lambda *parts: exact(own.truth, *parts)

    def model(steps):
        prior = {"rate": tfd.LogNormal(-1.0, 0.7), "push": tfd.LogNormal(0.0, 0.7)}
        settings = {"diffusion": "push", "noise": NOISE, "observed": "z", "simulations": 4000}
        return dz.ODEModel(
            lambda t, z, p: -p["rate"] * z[0], prior, range(steps), {"z": 0}, **settings
        )

    series = model(300 + AHEAD).simulate({"rate": RATE, "push": PUSH}, COUNT + 1, seed=1)
    return model(300), series, _reverting


def main() -> None:
    for name in sys.argv[1:] or ("arma", "volatility", "reverting"):
        rng, inside, losses = np.random.default_rng(5), [], []
        model, (first, *others), exact = problem(name, rng)
        model.fit(first[:-AHEAD], verbose=0)
        for series in others:
            x, future = np.split(series, [-AHEAD])
            paths = model.forecast(x, AHEAD, DRAWS)
            low, high = np.quantile(paths, [0.05, 0.95], axis=0)
            inside.append((low < future) & (future < high))
            laws = [fit_mixture(step[:, None], rng, 4) for step in paths.T]
            ours = [law.log_prob(np.array([[value]]))[0] for law, value in zip(laws, future)]
            losses.append(np.mean(exact(x, future) - ours) + np.log(2 * np.pi) / 2)
        error = stats.sem(losses)
        print(
            f"{name}: coverage {np.mean(inside):.1%}, and {np.mean(inside, 0)[0]:.1%} at the first "
            f"step; {np.mean(losses):.3f} ± {error:.3f} nats a step behind the exact forecast",
            flush=True,
        )


if __name__ == "__main__":
    main()
