"""The lynx and hare pelts through the default `LotkaVolterra`, against Stan's draws.

python -m benchmarks.lynx_hare --data FOLDER     # it holds lynx_hare/{pelts,reference_draws}.csv
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.problems import score
from dim_zoo import LotkaVolterra


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--likelihood-free", action="store_true", help="without the known density")
    args = parser.parse_args()
    pelts = pd.read_csv(args.data / "lynx_hare/pelts.csv")
    stan = pd.read_csv(args.data / "lynx_hare/reference_draws.csv")
    names = [name.replace("hare", "prey").replace("lynx", "predator") for name in stan]

    rows = {}
    for seed in args.seeds:
        start = time.perf_counter()
        model = LotkaVolterra(seed=seed, **{"known_density": False} if args.likelihood_free else {})
        model.fit(pelts[["hare", "lynx"]], verbose=0)
        draws = model.sample_posterior(len(stan))
        seconds = time.perf_counter() - start
        rows[f"seed {seed}"] = {
            **score(np.stack([draws[name] for name in names], 1), stan.to_numpy()),
            "misfit p": model.misfit.p_value,
            "simulations": model.report.simulations,
            "seconds": seconds,
        }
    table = pd.DataFrame(rows).T
    table.loc["median"] = table.median()
    print(table.round(2).to_string())


if __name__ == "__main__":
    main()
