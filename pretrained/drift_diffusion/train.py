"""python -m pretrained.drift_diffusion.train"""

import dim_zoo as dz
from pretrained.simulators import train

if __name__ == "__main__":
    train(
        "drift_diffusion",
        dz.DriftDiffusion,
        steps=60_000,
        sizes=(20, 400),
        description="Drift, boundary, start and delay from choices and their response times",
        limits="For trials [N, 2] of a time in seconds and a choice of 0 or 1, with unit noise. "
        "Its prior is uniform: drift -3 to 3, boundary 0.6 to 2.5, start 0.25 to 0.75, delay 0.1 "
        "to 0.8. It has no lapses, and no variation between trials.",
    )
