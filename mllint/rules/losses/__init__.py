"""Losses, activations and metrics."""
