"""Settings for the undo store."""

from pulse_agent.config.keys import Keys


class StorageKeys(Keys):
    pass
