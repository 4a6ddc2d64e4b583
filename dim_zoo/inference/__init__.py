"""The objective, the shared training step, ratio heads and variational families."""
