"""Plots of the diagnostics. Each returns its Matplotlib figure."""
