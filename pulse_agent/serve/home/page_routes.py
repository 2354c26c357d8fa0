"""What the page asks for. Its token stands for the person, so these routes may confirm, edit and delete."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pulse_agent.brain.page import plot_groups
from pulse_agent.brain.svg import svg_plot
from pulse_agent.brain.wording import facts_of
from pulse_agent.changes.journal import Journal
from pulse_agent.memory.curator import EDITABLE, Curator
from pulse_agent.memory.record import Status
from pulse_agent.safety import agent_log
from pulse_agent.serve.home.calls import Call, Routes
from pulse_agent.serve.run_views import list_runs, run_report

LISTED = 300
FOUND = 30
DIFF_LIMIT = 200_000
# Plots are shown as images, in which nothing runs; so they take no colour or font from the page.
_PICTURE = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 440 220"><style>:root {{ font-family: sans-serif }} '
    "@media (prefers-color-scheme: dark) {{ :root {{ color: #e5eaee }} }}</style>{}</svg>"
)


def _overview(call: Call) -> dict[str, Any]:
    memories = call.served.memories()
    with memories.store.reading() as rows:
        waiting = rows.count(memories.own_shelves, Status.SUGGESTED)
    root = memories.project.root
    return {"project": root.name, "root": str(root), "waiting": waiting, "sharing": memories.team.is_member}


def _suggestions(call: Call) -> list[dict[str, Any]]:
    return [memory.to_json() for memory in call.served.memories().newest([Status.SUGGESTED], LISTED)]


def _memories(call: Call) -> list[dict[str, Any]]:
    memories, query = call.served.memories(), call.text("query", "").strip()
    found = memories.search(query, FOUND) if query else memories.newest([Status.CONFIRMED], LISTED)
    return [memory.to_json() for memory in found]


def _add(call: Call) -> dict[str, Any]:
    given = {key: call.text(key) for key in ("type", "title", "detail", "scope") if key in call.values}
    return Curator(call.served.memories()).add(call.text("summary"), **given).to_json()


def _edit(call: Call) -> dict[str, Any]:
    given = {key: value for key, value in call.values.items() if key in (*EDITABLE, "cause")}
    return Curator(call.served.memories()).edit(call.text("id"), **given).to_json()


def _acting(action: Callable[[Curator, str], object]) -> Callable[[Call], dict[str, Any]]:
    def act(call: Call) -> dict[str, Any]:
        action(Curator(call.served.memories()), call.text("id"))
        return {}

    return act


def _run(call: Call) -> dict[str, Any]:
    report = run_report(call.served, call.text("id"))
    plots = [
        {"about": ", ".join(curve.name for curve in group), "svg": _PICTURE.format(svg_plot(group, 440, 220))}
        for group in plot_groups(report)
    ]
    return {**report.to_json(1), "facts": facts_of(report), "plots": plots}


def _changes(call: Call) -> list[dict[str, Any]]:
    project = call.served.project
    return [change.summary(project) for change in Journal(project).history(LISTED)]


def _change(call: Call) -> dict[str, Any]:
    journal = Journal(call.served.project)
    change = journal.change(call.values["id"])
    diff = journal.diff(change)
    return {**change.summary(call.served.project), "diff": diff[:DIFF_LIMIT], "cut": len(diff) > DIFF_LIMIT}


def _decisions(call: Call) -> list[dict[str, Any]]:
    entries = [entry for entry in agent_log.read(call.served.project) if entry.get("type") == agent_log.Decided.type]
    whole = (entry for entry in entries if all(isinstance(entry.get(key), dict) for key in ("request", "decision")))
    # What policy let through without asking anyone would drown the rest.
    asked = [
        entry for entry in whole if entry["decision"].get("by") != "policy" or not entry["decision"].get("approved")
    ]
    return asked[::-1][:LISTED]


ROUTES: Routes = {
    "GET /api/overview": _overview,
    "GET /api/suggestions": _suggestions,
    "GET /api/memories": _memories,
    "POST /api/memories": _add,
    "PATCH /api/memories/{id}": _edit,
    "DELETE /api/memories/{id}": _acting(Curator.forget),
    "POST /api/memories/{id}/confirm": _acting(Curator.confirm),
    "POST /api/memories/{id}/dismiss": _acting(Curator.dismiss),
    "POST /api/memories/{id}/share": _acting(Curator.share),
    "POST /api/memories/{id}/unshare": _acting(Curator.unshare),
    "GET /api/runs": lambda call: list_runs(call.served, LISTED),
    "GET /api/runs/{id}": _run,
    "GET /api/changes": _changes,
    "GET /api/changes/{id:int}": _change,
    "GET /api/decisions": _decisions,
}
