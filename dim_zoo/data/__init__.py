"""Checking and scaling inputs; reading files and public data sets."""
