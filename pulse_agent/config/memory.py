"""Settings for memory."""

from pulse_agent.config.keys import Keys


class MemoryKeys(Keys):
    pass
