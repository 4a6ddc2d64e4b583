"""Checks, summaries and plots of a fitted model, through its public methods alone."""

from dim_zoo.diagnostics.calibration import Calibration, simulation_based_calibration
from dim_zoo.diagnostics.comparison import compare
from dim_zoo.diagnostics.draws import draws_table, summary, to_arviz
from dim_zoo.diagnostics.generative import plot_interpolations, plot_reconstructions, plot_samples
from dim_zoo.diagnostics.groups import group_summary
from dim_zoo.diagnostics.plots.calibration import (
    plot_coverage,
    plot_ranks,
    plot_stability,
    plot_tarp,
)
from dim_zoo.diagnostics.plots.criticism import plot_comparison, plot_misfit, plot_predictive
from dim_zoo.diagnostics.plots.forest import plot_forest
from dim_zoo.diagnostics.plots.images import plot_images
from dim_zoo.diagnostics.plots.pairs import plot_pairs
from dim_zoo.diagnostics.plots.trajectories import plot_trajectories
from dim_zoo.diagnostics.predictive import PredictiveCheck, posterior_predictive, predictive_check
from dim_zoo.diagnostics.stability import ratio_spread, stability_experiment
from dim_zoo.diagnostics.tarp import Tarp, tarp_coverage
from dim_zoo.diagnostics.two_sample import c2st

__all__ = [
    "Calibration",
    "PredictiveCheck",
    "Tarp",
    "c2st",
    "compare",
    "draws_table",
    "group_summary",
    "plot_comparison",
    "plot_coverage",
    "plot_forest",
    "plot_images",
    "plot_interpolations",
    "plot_misfit",
    "plot_pairs",
    "plot_predictive",
    "plot_ranks",
    "plot_reconstructions",
    "plot_samples",
    "plot_stability",
    "plot_tarp",
    "plot_trajectories",
    "posterior_predictive",
    "predictive_check",
    "ratio_spread",
    "simulation_based_calibration",
    "stability_experiment",
    "summary",
    "tarp_coverage",
    "to_arviz",
]
