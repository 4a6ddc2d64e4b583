"""Time and accuracy beside sbi's NRE and NLE, from the constructor to 2,000 draws.

    python -m benchmarks.speed --peer-python peers/bin/python

Every fit has a new process, so compilation counts; imports do not. sbi trains once for each
problem with its default networks and stopping rule (see `benchmarks/peers.py`).
"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", help="a Python that has sbi; without it, dim_zoo alone")
    parser.add_argument("--problems", nargs="+", default=["g_and_k", "predator_prey"])
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 10_000])
    parser.add_argument("--methods", nargs="+", default=["NRE", "NLE"])
    parser.add_argument("--peer-simulations", type=int, default=50_000)
    parser.add_argument("--peer-epochs", type=int, default=2**31 - 1, help="stop sbi early")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    spawn = multiprocessing.get_context("spawn")
    for problem in args.problems:
        with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
            runs = {
                "dim_zoo": [pool.submit(ours, problem, n, args.seed).result() for n in args.sizes]
            }
        for method in args.methods if args.peer_python else ():
            runs[f"sbi {method}"] = run_peer(
                args.peer_python,
                "sbi_posteriors",
                method=method,
                problem=problem,
                sizes=args.sizes,
                seed=args.seed,
                simulations=args.peer_simulations,
                max_epochs=args.peer_epochs,
            )
        rows = {}
        for i, size in enumerate(args.sizes):
            exact = PROBLEMS[problem].exact_posterior(PROBLEMS[problem].observe(size, args.seed))
            for method, results in runs.items():
                rows[problem, size, method] = {
                    "seconds": results[i]["seconds"],
                    "times ours": results[i]["seconds"] / runs["dim_zoo"][i]["seconds"],
                    **score(np.array(results[i]["draws"]), exact),
                    "simulations": results[i]["simulations"],
                }
        print(pd.DataFrame.from_dict(rows, orient="index").round(2).to_string(), flush=True)


if __name__ == "__main__":
    main()
