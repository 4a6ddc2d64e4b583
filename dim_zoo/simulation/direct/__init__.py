"""Fits whose head is a likelihood that is sampled as it is: a series head, or a known density."""
