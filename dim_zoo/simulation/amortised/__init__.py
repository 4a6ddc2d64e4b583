"""Amortised inference: a head that is trained once on the whole prior, and then serves any data."""
