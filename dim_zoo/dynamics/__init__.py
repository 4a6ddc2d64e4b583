"""Differential equations and their batched solvers."""
