"""Repairing training code: by rule, by model, and during a run."""
