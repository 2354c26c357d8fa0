"""Processes, the sandbox, atomic files and notifications: all that is platform-specific."""
