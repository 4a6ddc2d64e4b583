"""How often 90% intervals hold a truth drawn from the prior, and how the misfit test does.

python -m benchmarks.coverage [PROBLEM ...]
"""

import sys
import warnings

import numpy as np

from benchmarks.fitting import build, draw
from benchmarks.problems import PROBLEMS

N = 10_000
DATA_SETS = {"g_and_k": 20, "groups": 20}


def main() -> None:
    warnings.filterwarnings("ignore", "The model does not fit")
    for name in sys.argv[1:] or DATA_SETS:
        count = DATA_SETS[name]
        problem, rng = PROBLEMS[name], np.random.default_rng(0)
        inside, alarms = [], 0
        for seed in range(count):
            truth = rng.normal(problem.prior_mean, problem.prior_sd)
            model = build(problem, seed=seed)
            model.fit(problem.observe(N, seed, truth), verbose=0)
            draws = draw(model, 2000)
            low, high = np.quantile(draws, [0.05, 0.95], axis=0)
            inside.append((low < truth) & (truth < high))
            alarms += model.misfit.rejected
            z = (draws.mean(0) - truth) / draws.std(0)
            print(f"  truth {truth.round(2)}, z {z.round(1)}, p {model.misfit.p_value:.2g}")
        print(f"{name}: coverage {np.mean(inside):.1%}, {alarms} false alarms in {count} fits")

    # The groups' noise has the right variance, but a Student-t law with 8 degrees of freedom.
    for seed in range(3):
        rng = np.random.default_rng(seed)
        x = rng.normal(1.5, 0.7, (N, 1)) + rng.standard_t(8, (N, 5))
        model = build(PROBLEMS["groups"], seed=seed)
        model.fit(x, verbose=0)
        print(f"wrong noise law: p = {model.misfit.p_value:.2g}")


if __name__ == "__main__":
    main()
