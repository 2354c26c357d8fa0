"""Metrics that Pulse did not record itself: what a script prints, and CSV, JSON and TensorBoard logs."""
