"""python -m pretrained.lotka_volterra.train"""

from benchmarks.pretraining import ten_year_cycles
from pretrained.simulators import train

if __name__ == "__main__":
    train(
        "lotka_volterra",
        ten_year_cycles,
        steps=60_000,
        sizes=(1, 20),
        description="Predator and prey rates, start and noise from series of 21 yearly counts",
        limits="For series [N, 21, 2] at unit steps of time, with log-normal measurement noise and "
        "no process noise. Its prior is informative: cycles of about 7 to 15 steps, and mean "
        "populations of about 10 to 60. For other counts, use LotkaVolterra.for_data.",
    )
