"""What `batched=False` costs for each call, and how much eight workers speed up a slow simulator.

python -m benchmarks.unbatched
"""

import time

import joblib
import numpy as np

from dim_zoo.simulation.budget import TRIAL_ROWS
from dim_zoo.simulation.simulator import Simulator

SLEEP, WORKERS = 0.05, 8


def seconds(request, rows: int) -> float:
    rng = np.random.default_rng(0)
    params = {"mean": rng.normal(size=rows), "spread": rng.lognormal(size=rows)}
    start = time.perf_counter()
    request(params, None, rng)
    return time.perf_counter() - start


def overhead() -> None:
    """These simulators do nothing, so all of the time is the library's."""
    series = np.zeros(20)
    results = {"a number": 1.0, "an array and a local": (series, {"level": 1.0})}
    for label, result in results.items():
        simulator = Simulator(lambda params, rng, result=result: result, batched=False)
        seconds(simulator.try_out, TRIAL_ROWS)
        for rows in (200, 10_000):
            each = np.median([seconds(simulator, rows) for _ in range(5)]) / rows
            print(f"Overhead, returning {label}, {rows:,} rows: {1e6 * each:.1f} µs a call")


def speed_up(backend: str) -> None:
    """Against `SLEEP` for each row, which one worker cannot beat."""

    def sleeper(params, rng):
        time.sleep(SLEEP)
        return rng.normal(params["mean"], params["spread"])

    simulator = Simulator(sleeper, n_jobs=WORKERS, batched=False)
    requests = [
        ("trial run, starting the workers", simulator.try_out, TRIAL_ROWS),
        *(("request", simulator, rows) for rows in (1000, 300, 100)),
        ("trial run", simulator.try_out, TRIAL_ROWS),
    ]
    with joblib.parallel_config(backend):
        for label, request, rows in requests:
            taken = seconds(request, rows)
            print(f"{backend}, {label}, {rows:,} rows: {taken:.2f} s, {rows * SLEEP / taken:.1f}×")


def main() -> None:
    overhead()
    for backend in ("loky", "threading"):
        speed_up(backend)


if __name__ == "__main__":
    main()
