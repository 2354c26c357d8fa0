"""Every setting, gathered from the file of its topic."""

from pulse_agent.config.audits import AuditKeys
from pulse_agent.config.commands import CommandKeys
from pulse_agent.config.loop import LoopKeys
from pulse_agent.config.memory import MemoryKeys
from pulse_agent.config.models import ModelKeys
from pulse_agent.config.notifications import NotificationKeys
from pulse_agent.config.signals import SignalKeys
from pulse_agent.config.storage import StorageKeys
from pulse_agent.config.watching import WatchingKeys


class Settings(
    ModelKeys, CommandKeys, StorageKeys, WatchingKeys, AuditKeys, MemoryKeys, SignalKeys, LoopKeys, NotificationKeys
):
    """The keys of pulse.json."""
