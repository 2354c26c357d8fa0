"""Settings for notifications."""

from typing import Annotated, Literal

from pulse_agent.config.keys import Keys, NeedsTrust

Occasion = Literal["start", "iteration", "completion", "block", "finding"]


class NotificationKeys(Keys):
    notify: Annotated[tuple[str, ...], NeedsTrust()] = ()
    """Where notifications go, as apprise URLs such as `ntfys://topic`."""
    notify_command: Annotated[str | None, NeedsTrust()] = None
    """A command to run for each notification, with `PULSE_OCCASION`, `PULSE_TITLE` and `PULSE_MESSAGE` set."""
    notify_on: tuple[Occasion, ...] = ("start", "iteration", "completion", "block", "finding")
    """The occasions that are worth a notification."""
