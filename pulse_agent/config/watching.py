"""Settings for watched runs."""

from pydantic import PositiveFloat

from pulse_agent.config.keys import Keys


class WatchingKeys(Keys):
    mute: tuple[str, ...] = ()
    """Checks that are never reported, as `plateau`, or for one variable as `plateau:aux_loss`."""
    stall_seconds: PositiveFloat = 20
    """The shortest silence that can count as a stall. Long runs, and runs that have paused before, get more."""
