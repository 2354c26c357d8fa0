"""Trials: training in a scratch view of the project, and comparing two versions of its code."""
