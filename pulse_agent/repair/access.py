"""Who approves a repair, and the agent that takes over where the rules end."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

from pulse_agent.events import Ask, Emit
from pulse_agent.project import Project
from pulse_agent.safety.approval import ApprovedInAdvance, Approver, HumanApprover
from pulse_agent.safety.gate import Gate

if TYPE_CHECKING:
    from pulse_agent.agent.agent import Agent
    from pulse_agent.config import Settings


def open_gate(
    project: Project, settings: Settings, emit: Emit, task: str, *, ask: Ask, yes: bool
) -> tuple[Gate, Callable[[], Agent] | None]:
    """`yes` answers for rule fixes, whose diffs are verified. The agent's actions always go to the approver."""
    approver: Approver = HumanApprover(ask)
    later = None
    if settings.model or settings.approver:
        from pulse_agent.agent.assembly import open_agent
        from pulse_agent.llm.budget import Budget
        from pulse_agent.safety.model_approver import choose_approver

        budget = Budget.from_settings(settings)
        approver = choose_approver(settings, budget, emit, ask)
        later = functools.partial(open_agent, project, settings, emit, ask, budget) if settings.model else None
    return Gate(project, settings, ApprovedInAdvance() if yes else approver, emit, ask, task), later
