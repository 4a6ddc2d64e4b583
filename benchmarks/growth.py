"""Time, peak memory and accuracy on `predator_prey` as N grows, in one warm process.

python -m benchmarks.growth
"""

import resource
import time

from benchmarks.fitting import build, draw
from benchmarks.problems import PROBLEMS, score


def main() -> None:
    problem, fits = PROBLEMS["predator_prey"], {}
    build(problem).fit(problem.observe(100, 0), epochs=1, verbose=0)
    for size in (10_000, 100_000, 1_000_000):
        x = problem.observe(size, 0)
        start = time.perf_counter()
        model = build(problem)
        model.fit(x, verbose=0)
        fits[size] = draw(model, 2000)
        seconds = time.perf_counter() - start
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"N = {size:,}: {seconds:.1f} s, {peak:.2f} GiB, {model.report.simulations:,} sims")
    for size, draws in fits.items():  # afterwards, since the exact likelihood takes memory too
        print(f"N = {size:,}:", score(draws, problem.exact_posterior(problem.observe(size, 0))))


if __name__ == "__main__":
    main()
