"""python -m pretrained.g_and_k.train"""

import dim_zoo as dz
from pretrained.simulators import train

if __name__ == "__main__":
    train(
        "g_and_k",
        dz.GAndK,
        steps=60_000,
        sizes=(50, 400),
        description="Location, scale, skew and tails of a sample in any units",
        limits="For at least 5 continuous values with one mode, and tails no lighter than a "
        "Normal's. The prior of a and b takes its units from the data's median and quartiles.",
    )
