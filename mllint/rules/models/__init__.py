"""Modes and models."""
