"""The checkpoints, each with its card and the script that trains it."""
