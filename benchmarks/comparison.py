"""`dz.compare` against exact Bayes factors.

python -m benchmarks.comparison [--pairs laplace ...] [--sizes 20 100 1000] [--seeds 0 1 ...]

Even seeds take their data from the first model of a pair, and odd ones from the second.
"""

import argparse
import itertools
import time
import warnings

import numpy as np
import pandas as pd

import dim_zoo as dz
from benchmarks.rivals import PAIRS


def run(name, size, seed, simulations=None):
    pair, rng = PAIRS[name], np.random.default_rng([seed, size])
    *context, x = pair[seed % 2].observe(size, rng)
    data = *(context or [rng.standard_normal(size)]), x
    models = {
        str(i): known.model(seed=seed, simulations=simulations) for i, known in enumerate(pair)
    }
    for model, known in zip(models.values(), pair):
        model.fit(*data[not known.covariates :], verbose=0)
    start = time.process_time()
    table = dz.compare(models, x, context=data[0], seed=seed)
    return {
        "exact": pair[1].log_evidence(data) - pair[0].log_evidence(data),
        "ours": table["log_bayes_factor"].diff().iloc[1],
        "error": table["standard_error"].max(),
        "bound": table["lower_bound"].any(),
        "CPU s": time.process_time() - start,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", nargs="+", default=list(PAIRS), choices=list(PAIRS))
    parser.add_argument("--sizes", type=int, nargs="+", default=[20, 100, 1000])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(2))
    parser.add_argument("--simulations", type=int)
    args = parser.parse_args()
    warnings.simplefilter("ignore", dz.MisfitWarning)
    rows = []
    for case in itertools.product(args.pairs, args.sizes, args.seeds):
        rows.append(dict(zip(("pair", "N", "seed"), case)) | run(*case, args.simulations))
        print(pd.Series(rows[-1]).to_json(double_precision=2), flush=True)
    runs = pd.DataFrame(rows)
    miss, small = (runs["ours"] - runs["exact"]).abs(), runs["exact"].abs() <= 7
    print(
        f"Up to 7: {small.sum()} factors, the worst off by {miss[small].max():.2f}, and "
        f"{(miss < 0.5 + runs['exact'].abs() / 10)[small].sum()} within 0.5 and a tenth.\n"
        f"Not bounds: {(~runs['bound']).sum()}, of which within one and two standard errors: "
        f"{[int((miss < k * runs['error'])[~runs['bound']].sum()) for k in (1, 2)]}."
    )


if __name__ == "__main__":
    main()
