"""Many parameters, and one long observation: CPU time, peak memory and accuracy.

python -m benchmarks.large parameters 100     # a mean in that many dimensions, from N = 1,000
python -m benchmarks.large numbers 20000      # a mean and a spread, from one row of that many
"""

import resource
import sys
import time

import numpy as np
from scipy import stats
from tensorflow_probability import distributions as tfd

import dim_zoo as dz
from benchmarks.problems import score


def parameters(size, rng):
    def simulator(params, rng):
        return params["b"] + rng.standard_normal(params["b"].shape)

    x = rng.standard_normal(size) + rng.standard_normal((1000, size))
    return simulator, size, x, rng.normal(x.sum(0) / 1001, 1001**-0.5, (20_000, size))


def numbers(size, rng):
    """So many numbers leave the prior no say."""

    def simulator(params, rng):
        mean, log_spread = params["b"].T[..., None]
        return mean + np.exp(log_spread) * rng.standard_normal((len(mean), size), np.float32)

    x = rng.normal(0.5, 1.3, (1, size))
    variance = size * x.var() / stats.chi2(size - 1).rvs(20_000, rng)
    exact = [rng.normal(x.mean(), (variance / size) ** 0.5), np.log(variance) / 2]
    return simulator, 2, x, np.column_stack(exact)


def main() -> None:
    case = {"parameters": parameters, "numbers": numbers}[sys.argv[1]]
    simulator, size, x, exact = case(int(sys.argv[2]), np.random.default_rng(31))
    start = time.process_time()
    model = dz.SimulatorModel(simulator, {"b": tfd.Normal(np.zeros(size), 1.0)})
    model.fit(x, verbose=0)
    draws = model.sample_posterior(20_000)["b"]
    seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"{seconds:.0f} CPU s, {peak / 2**20:.2f} GiB", score(draws, exact), model.report)


if __name__ == "__main__":
    main()
