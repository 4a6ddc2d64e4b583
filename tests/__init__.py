"""A package, so that a `tests` folder which some library has installed cannot hide these."""
