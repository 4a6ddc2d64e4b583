"""The model families, a file to each."""
