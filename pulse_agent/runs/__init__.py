"""Launching and stopping a run; reading its stream and other logs."""
