"""python -m pretrained.stochastic_volatility.train"""

import dim_zoo as dz
from pretrained.simulators import train

if __name__ == "__main__":
    train(
        "stochastic_volatility",
        dz.StochasticVolatility,
        steps=40_000,
        sizes=(1,),
        description="The wandering variance of returns, of any length and scale",
        limits="For at least 20 returns with a mean near zero. Its shocks are Normal, with no "
        "leverage and no jumps. The prior of the level takes its unit from the data's quartiles. "
        "Its scores are for series of 1,000 returns.",
    )
