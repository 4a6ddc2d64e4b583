"""Time and accuracy beside sbi's NRE and NLE, from the constructor to 2,000 draws.

    python -m benchmarks.speed --peer-python peers/bin/python

Every fit has a new process, so compilation counts; imports do not. sbi trains once for each
problem with its default networks and stopping rule, or for `--peer-epochs` if that is sooner
(see `benchmarks/peers.py`).
"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from benchmarks.peers import run_peer
from benchmarks.problems import PROBLEMS, score


def ours(problem, size, seed):
    from benchmarks.fitting import build, draw

    x = PROBLEMS[problem].observe(size, seed)
    start = time.perf_counter()
    model = build(PROBLEMS[problem], seed=seed)
    model.fit(x, verbose=0)
    draws = draw(model, 2000)
    seconds = time.perf_counter() - start
    return {"draws": draws, "seconds": seconds, "simulations": model.report.simulations}


def show(problem, size, method, result, our_seconds, exact) -> None:
    scores = score(np.array(result["draws"]), exact)
    line = (
        f"{problem:14} N={size:<7,} {method:8} {result['seconds']:6.1f} s "
        f"({result['seconds'] / our_seconds:5.1f} times ours)  offset {scores['offset']:6.2f}  "
        f"widths {scores['narrowest']:.2f} to {scores['widest']:.2f}  "
        f"{result['simulations']:,} simulations"
    )
    if "epochs" in result:
        line += f", {result['epochs']} epochs in {result['training_seconds']:.0f} s"
    print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", help="a Python that has sbi; without it, dim_zoo alone")
    parser.add_argument("--problems", nargs="+", default=["g_and_k", "predator_prey"])
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 10_000])
    parser.add_argument("--methods", nargs="+", default=["NRE", "NLE"])
    parser.add_argument("--peer-simulations", type=int, default=50_000)
    parser.add_argument("--peer-epochs", type=int, default=50, help="the most that sbi trains")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    spawn = multiprocessing.get_context("spawn")
    for problem in args.problems:
        task, baselines = PROBLEMS[problem], {}
        for size in args.sizes:
            with ProcessPoolExecutor(1, spawn) as pool:
                result = pool.submit(ours, problem, size, args.seed).result()
            baselines[size] = result["seconds"], task.exact_posterior(task.observe(size, args.seed))
            show(problem, size, "dim_zoo", result, *baselines[size])
        for method in args.methods if args.peer_python else ():
            results = run_peer(
                args.peer_python,
                "sbi_posteriors",
                method=method,
                problem=problem,
                sizes=args.sizes,
                seed=args.seed,
                simulations=args.peer_simulations,
                max_epochs=args.peer_epochs,
            )
            for size, result in zip(args.sizes, results):
                show(problem, size, f"sbi {method}", result, *baselines[size])


if __name__ == "__main__":
    main()
