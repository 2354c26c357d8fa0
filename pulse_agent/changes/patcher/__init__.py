"""The patcher. It tolerates the ways in which edits get mangled, and refuses rather than guess."""

from pulse_agent.changes.patcher.document import SIZE_LIMIT, Document, read_content
from pulse_agent.changes.patcher.files import Plan, plan_patch, replace_in_file, rewrite_file
from pulse_agent.changes.patcher.hunk import AlreadyApplied
from pulse_agent.changes.patcher.text import replace_in_text

__all__ = [
    "SIZE_LIMIT",
    "AlreadyApplied",
    "Document",
    "Plan",
    "plan_patch",
    "read_content",
    "replace_in_file",
    "replace_in_text",
    "rewrite_file",
]
