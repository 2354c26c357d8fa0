"""Settings: flags, then `PULSE_*` variables, then the project's pulse.json, then the user's."""

from pulse_agent.config.loading import load_settings, with_declared_roots
from pulse_agent.config.settings import Settings

__all__ = ["Settings", "load_settings", "with_declared_roots"]
