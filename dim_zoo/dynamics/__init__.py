"""Differential equations and their batched solvers."""

from dim_zoo.dynamics.equations import Equation
from dim_zoo.dynamics.solvers import solve

__all__ = ["Equation", "solve"]
