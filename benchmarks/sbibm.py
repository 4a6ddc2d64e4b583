"""Four tasks of Lueckmann et al. (2021), each from one observation, scored by C2ST.

python -m benchmarks.sbibm --data FOLDER [--simulations 100000] [--draws 10000]

FOLDER holds sbibm/TASK.npz. The four points of `slcp` are given as one observation of 8 numbers,
unless --split-slcp makes them four observations; each simulation then counts as one point.
"""

import argparse
from pathlib import Path

import numpy as np
from tensorflow_probability import distributions as tfd

import dim_zoo as dz
from benchmarks.problems import score


def solve(drift, start, interval, steps):
    """Ten records, `interval` apart, by RK4; `[10, variables, B]`."""
    state, path, h = start, [start], interval / steps
    for _ in range(9):
        for _ in range(steps):
            a = drift(state)
            b = drift(state + h / 2 * a)
            c = drift(state + h / 2 * b)
            state = state + h / 6 * (a + 2 * b + 2 * c + drift(state + h * c))
        path.append(state)
    return np.stack(path)


def lotka_volterra(params, rng):
    birth, predation, death, conversion = params["theta"].T

    def drift(log_x):
        prey, predator = np.exp(log_x)
        return np.stack([birth - predation * predator, conversion * prey - death])

    log_x = solve(drift, np.outer(np.log([30, 1]), np.ones_like(birth)), 2.1, 30)
    log_x = log_x.clip(np.log(1e-10), np.log(1e4)).T.reshape(len(birth), 20)
    return rng.lognormal(log_x, 0.1)


def sir(params, rng):
    contact, recovery = params["theta"].T

    def drift(log_x):
        susceptible, infected = np.exp(log_x)
        return np.stack([-contact * infected, contact * susceptible - recovery])

    log_x = solve(drift, np.outer(np.log([1 - 1e-6, 1e-6]), np.ones_like(contact)), 17, 34)
    return rng.binomial(1000, np.exp(log_x[:, 1].T).clip(0, 1))


def two_moons(params, rng):
    a, b = params["theta"].T
    angle, radius = rng.uniform(-np.pi / 2, np.pi / 2, len(a)), rng.normal(0.1, 0.01, len(a))
    across = radius * np.cos(angle) + 0.25 - np.abs(a + b) / 2**0.5
    return np.stack([across, radius * np.sin(angle) + (b - a) / 2**0.5], 1)


def slcp(params, rng, points=4):
    t = params["theta"].T[:, :, None]
    u, v = rng.standard_normal((2, t.shape[1], points))
    mixed = np.tanh(t[4]) * u + v / np.cosh(t[4])
    return np.stack([t[0] + t[2] ** 2 * u, t[1] + t[3] ** 2 * mixed], 2).reshape(len(u), -1)


TASKS = {
    "lotka_volterra": (lotka_volterra, tfd.LogNormal([-0.125, -3, -0.125, -3], 0.5)),
    "sir": (sir, tfd.LogNormal(np.log([0.4, 0.125]), np.array([0.5, 0.2]))),
    "two_moons": (two_moons, tfd.Uniform([-1.0] * 2, 1.0)),
    "slcp": (slcp, tfd.Uniform([-3.0] * 5, 3.0)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), choices=list(TASKS))
    parser.add_argument("--simulations", type=int, default=100_000)
    parser.add_argument("--draws", type=int, default=10_000)
    parser.add_argument("--observations", type=int, nargs="+", default=range(1, 6))
    parser.add_argument("--split-slcp", action="store_true")
    args = parser.parse_args()
    for task in args.tasks:
        data, (simulator, prior), scores = np.load(args.data / f"sbibm/{task}.npz"), TASKS[task], []
        split = task == "slcp" and args.split_slcp
        for i in args.observations:
            x, reference = data["observation"][i - 1], data["reference_draws"][i - 1]
            model = dz.SimulatorModel(
                (lambda params, rng: slcp(params, rng, 1)) if split else simulator,
                {"theta": prior},
                seed=i,
                simulations=args.simulations,
            )
            model.fit(x.reshape(4, 2) if split else x[None], verbose=0)
            draws = model.sample_posterior(args.draws)["theta"]
            scores.append(dz.diagnostics.c2st(reference, draws))
            moments = {key: round(value, 2) for key, value in score(draws, reference).items()}
            print(f"  {task} {i}: C2ST {scores[-1]:.3f}", moments, flush=True)
        print(f"{task}: mean C2ST {np.mean(scores):.3f}", flush=True)


if __name__ == "__main__":
    main()
