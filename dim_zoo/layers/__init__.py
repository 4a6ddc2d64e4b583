"""Noise-injected layers and embeddings."""
