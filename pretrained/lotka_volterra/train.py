"""python -m pretrained.lotka_volterra.train"""

from pretrained.simulators import train

if __name__ == "__main__":
    train(
        "lotka_volterra",
        steps=60_000,
        description="Predator and prey rates, start and noise from series of 21 yearly counts",
        limits="For series [N, 21, 2] at unit steps of time, in units where populations are in "
        "the tens, with log-normal measurement noise and no process noise.",
    )
