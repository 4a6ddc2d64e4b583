"""Checks, summaries and plots of a fitted simulator model."""
