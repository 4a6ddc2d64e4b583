"""python -m pretrained.sir.train"""

import dim_zoo as dz
from pretrained.simulators import train

if __name__ == "__main__":
    train(
        "sir",
        dz.SIR,
        steps=30_000,
        sizes=(1, 20),
        description="Contact and recovery rates of an epidemic from ten rounds of testing",
        limits="For counts [N, 10] of positives among 1,000 people tested on days 0, 17, ..., 153 "
        "of an outbreak that starts with one person in a million.",
    )
