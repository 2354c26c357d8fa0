"""PULSE (OS-010) loop manifests, their registry and their signals. Nothing else needs this package to work."""
