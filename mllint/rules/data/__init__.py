"""Splits, scaling and leakage."""
