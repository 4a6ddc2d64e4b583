"""A user's prior as a density of one vector β on the whole real line.

`joint.Prior` holds a `part.Part` for each name, and each part holds a `law.Law`. `reading` picks
the law for what the user gave: one of TFP, one of SciPy, or a function of other parameters. A
discrete law makes a `discrete.DiscretePart` instead.
"""

from dim_zoo.simulation.prior.joint import Params, Prior

__all__ = ["Params", "Prior"]
