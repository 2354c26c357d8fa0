"""Every check, the more telling first."""

from pulse_agent.brain.checks.base import Check, ProcessCheck, SeriesCheck
from pulse_agent.brain.checks.chance_level import ChanceLevel
from pulse_agent.brain.checks.crash import Crash
from pulse_agent.brain.checks.divergence import Divergence
from pulse_agent.brain.checks.exploding_gradient import ExplodingGradient
from pulse_agent.brain.checks.frozen import Frozen
from pulse_agent.brain.checks.memory_growth import MemoryGrowth
from pulse_agent.brain.checks.non_finite import NonFinite
from pulse_agent.brain.checks.oscillation import Oscillation
from pulse_agent.brain.checks.out_of_range import OutOfRange
from pulse_agent.brain.checks.overfitting import Overfitting
from pulse_agent.brain.checks.plateau import Plateau
from pulse_agent.brain.checks.rank_mismatch import RankMismatch
from pulse_agent.brain.checks.slowdown import Slowdown
from pulse_agent.brain.checks.spike import Spike
from pulse_agent.brain.checks.stall import Stall
from pulse_agent.brain.checks.vanishing_gradient import VanishingGradient
from pulse_agent.brain.checks.zero_lr import ZeroLr

SERIES_CHECKS: tuple[SeriesCheck, ...] = (
    NonFinite(),
    RankMismatch(),
    ZeroLr(),
    Divergence(),
    ExplodingGradient(),
    VanishingGradient(),
    OutOfRange(),
    Frozen(),
    ChanceLevel(),
    Oscillation(),
    Plateau(),
    Spike(),
    Overfitting(),
    MemoryGrowth(),
    Slowdown(),
)
PROCESS_CHECKS: tuple[ProcessCheck, ...] = (Crash(), Stall())
CHECKS: dict[str, Check] = {check.id: check for check in (*PROCESS_CHECKS, *SERIES_CHECKS)}
