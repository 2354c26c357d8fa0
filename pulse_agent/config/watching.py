"""Settings for watched runs."""

from pulse_agent.config.keys import Keys


class WatchingKeys(Keys):
    pass
