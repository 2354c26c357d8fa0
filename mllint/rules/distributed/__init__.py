"""Distributed training and JAX."""
