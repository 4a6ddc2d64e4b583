"""Seconds for each public call and command: cold, warm, and on ten times the usual size.

    python -m benchmarks.calls [GROUP ...]

Each group has a new process. "Cold" is the first call on a small input and "warm" the second;
"large" follows them. A command is always cold. Neural families are timed for one epoch. No input
here was tuned to. The output is a Markdown table.
"""

import argparse
import multiprocessing
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import dim_zoo as dz

# A group yields (name, call, small size, large size); `call` takes a size.


def simulator(rng, folder):
    from tensorflow_probability import distributions as tfd

    def toss(params, rng):
        return rng.random(len(params["p"])) < params["p"]

    def waits(params, rng):
        scale = rng.gamma(params["shape"], 1 / params["rate"])
        return scale[:, None] * rng.exponential(size=(len(scale), 3)), {"scale": scale}

    family, checks = dz.SimulatorModel, dz.diagnostics

    def coin(n):
        model = family(toss, {"p": tfd.Beta(1.0, 1.0)})
        model.fit(rng.random(n) < 0.3, verbose=0)
        model.sample_posterior(2000)

    yield "coin: constructor to 2,000 draws", coin, 100, 100_000
    model = family(waits, {"shape": tfd.LogNormal(1.0, 0.5), "rate": tfd.LogNormal(0.0, 1.0)})
    x = model.run_simulator({"shape": np.full(100_000, 3.0), "rate": 2.0})
    yield "fit, with locals", lambda n: model.fit(x[:n], verbose=0), 100, 100_000
    yield "sample_posterior", model.sample_posterior, 1000, 20_000
    yield "sample_locals, 100 draws", lambda n: model.sample_locals(x[:n], 100), 100, 10_000
    yield "evaluate", lambda n: model.evaluate(x[:n], verbose=0), 100, 100_000
    draws = model.sample_posterior(100)
    yield "log_ratio, 100 draws", lambda n: model.log_ratio(x[:n], draws), 100, 100_000
    yield from _files(model, folder)
    yield "summary", lambda n: checks.summary(model, n=n), 10_000, 100_000
    yield "predictive_check", lambda n: checks.predictive_check(model, x[:n]), 100, 100_000
    yield "plot_pairs", lambda _: checks.plot_pairs(model).savefig(folder / "p.png"), None, None
    yield "to_arviz", lambda n: checks.to_arviz(model, n=n), 1000, 20_000
    yield "c2st", lambda n: checks.c2st(*rng.standard_normal((2, n, 2))), 1000, 10_000


def ode(rng, folder):
    model, truth = dz.SIR(np.arange(0, 90, 7), tested=300), {"contact": 0.6, "recovery": 0.1}
    yield "simulate", lambda n: model.simulate(truth, n), 10, 1_000_000
    x = model.simulate(truth, 100_000)
    yield "fit", lambda n: model.fit(x[:n], verbose=0), 20, 100_000
    yield "plot_trajectories", lambda _: dz.diagnostics.plot_trajectories(model, x), None, None
    yield "forecast, 10 steps", lambda n: model.forecast(x[:1], 10, n), 1000, 100_000


def reactions(rng, folder):
    model = dz.ReactionModel.epidemic(range(0, 30, 2), population=10_000, infected=10)
    truth = {"contact": 0.8, "recovery": 0.25}
    yield "simulate", lambda n: model.simulate(truth, n), 10, 100_000
    x = model.simulate(truth, 100)
    yield "fit", lambda n: model.fit(x[:n], verbose=0), 1, 100
    yield "forecast, 10 steps", lambda n: model.forecast(x[:1], 10, n), 1000, 100_000


def series(rng, folder):
    model, truth = dz.load("stochastic_volatility"), {"level": -9, "persistence": 0.9, "swing": 1}
    x = dz.StochasticVolatility(100_000).simulate(truth)[0]
    yield "sample_posterior(x=)", lambda n: model.sample_posterior(1000, x=x[:n]), 1000, 100_000
    yield "forecast, 1,000 paths", lambda n: model.forecast(x[:1000], n), 10, 1000


def vae(rng, folder):
    model, x = dz.DeepImplicitVAE(), rng.gamma(2, size=(100_000, 12))
    yield from _generative(model, x, folder)
    yield "encode", lambda n: model.encode(x[:n]), 100, 100_000
    yield "reconstruct", lambda n: model.reconstruct(x[:n]), 100, 100_000
    yield "interpolate", lambda n: model.interpolate(x[:n], x[-n:]), 100, 10_000
    yield "log_likelihood, 100 samples", lambda n: model.log_likelihood(x[:n], 100), 100, 10_000


def gan(rng, folder):
    model = dz.ImplicitPriorGAN()
    yield from _generative(model, rng.gamma(2, size=(100_000, 12)), folder)
    yield "sample, with rejection", lambda n: model.sample(n, reject=True), 100, 100_000


def classifier(rng, folder):
    model, x = dz.BayesianGAN(), rng.standard_normal((100_000, 12))
    labels = x[:, :4].argmax(1)
    yield (
        "fit, one epoch",
        lambda n: model.fit(x[:n], labels[:n], epochs=1, verbose=0),
        1000,
        100_000,
    )
    yield "predict", lambda n: model.predict(x[:n]), 100, 10_000
    yield "uncertainty", lambda n: model.uncertainty(x[:n]), 100, 10_000
    yield "sample", lambda n: model.sample(x[:n]), 100, 100_000
    yield from _files(model, folder)


def rnn(rng, folder):
    words = [f"{number:o}" for number in rng.integers(8**9, size=100_000)]
    model = dz.ImplicitRNN()
    yield from _generative(model, words, folder)
    yield "predict", lambda n: model.predict(words[:n]), 100, 10_000


def zoo(rng, folder):
    yield "import Keras and TensorFlow", lambda _: dz.ImplicitModel, None, None
    for name in dz.list_pretrained():
        yield f"load {name}", lambda _, name=name: dz.load(name), None, None


def files(rng, folder):
    from dim_zoo.data.series import read_series

    for n in (100, 100_000):
        rows = [np.arange(n * 10) // 10, np.arange(n * 10) % 10, *rng.poisson(500, (2, n * 10))]
        header = {"header": "series,time,prey,predator", "comments": ""}
        np.savetxt(folder / f"{n}.csv", np.transpose(rows), "%d", ",", **header)
    yield "read_series, of 10 times", lambda n: read_series(folder / f"{n}.csv"), 100, 100_000


def commands(rng, folder):
    def run(*words):
        command = [sys.executable, "-m", "dim_zoo", *map(str, words)]
        subprocess.run(command, check=True, capture_output=True)

    yield "--help", lambda _: run("--help"), None, None
    yield "list", lambda _: run("list"), None, None
    yield "fit --series", lambda n: run("fit", "--series", n, "-o", folder), 1000, 1_000_000
    yield "sample -n", lambda n: run("sample", folder / "model.keras", "-n", n), 1000, 20_000


def _generative(model, x, folder):
    yield "fit, one epoch", lambda n: model.fit(x[:n], epochs=1, verbose=0), 1000, 100_000
    yield "sample", model.sample, 100, 100_000
    yield from _files(model, folder)


def _files(model, folder):
    yield "save", lambda _: model.save(folder / "m.keras"), None, None
    yield "load", lambda _: dz.load(folder / "m.keras"), None, None


GROUPS = {
    f.__name__: f
    for f in (simulator, ode, reactions, series, vae, gan, classifier, rnn, zoo, files, commands)
}


def time_group(group: str, cold_only: bool) -> None:
    def seconds(call, size):
        start = time.perf_counter()
        call(size)
        return f"{time.perf_counter() - start:.2f}"

    with tempfile.TemporaryDirectory() as folder:
        for name, call, small, large in GROUPS[group](np.random.default_rng(7), Path(folder)):
            _print_row(
                group,
                name,
                f"{small:,} / {large:,}" if small else "",
                seconds(call, small),
                "" if cold_only or group == "commands" else seconds(call, small),
                "" if cold_only or not large else seconds(call, large),
            )


def _print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)}; all by default")
    parser.add_argument("--cold-only", action="store_true", help="make each call once")
    args = parser.parse_args()
    if unknown := set(args.groups) - set(GROUPS):
        parser.error(f"there is no group {unknown.pop()}")
    _print_row("Group", "Call", "Small / large", "Cold, s", "Warm, s", "Large, s")
    _print_row(*["---"] * 6)
    for group in args.groups or GROUPS:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(time_group, group, args.cold_only).result()


if __name__ == "__main__":
    main()
