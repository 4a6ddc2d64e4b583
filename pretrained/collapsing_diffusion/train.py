"""python -m pretrained.collapsing_diffusion.train"""

import functools

import dim_zoo as dz
from pretrained.simulators import train

if __name__ == "__main__":
    train(
        "collapsing_diffusion",
        functools.partial(dz.DriftDiffusion, collapsing=True),
        steps=50_000,
        sizes=(20, 400),
        description="The drift-diffusion model with boundaries that close as time passes",
        limits="As for drift_diffusion. The boundaries close on their middle as exp(-collapse t), "
        "with collapse from 0 to 2 a second.",
    )
