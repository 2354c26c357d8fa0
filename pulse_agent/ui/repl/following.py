"""One run, as news for a chat: its findings, its end, and a few words for the status line."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator

from pulse_agent.agent.clipping import as_displayed
from pulse_agent.brain.audits.auditor import Auditor
from pulse_agent.brain.findings import FindingRaised
from pulse_agent.brain.report import METRICS, Report
from pulse_agent.brain.watcher import RunWatcher
from pulse_agent.brain.wording import facts_of, number
from pulse_agent.config import Settings
from pulse_agent.events import Event
from pulse_agent.llm import keys
from pulse_agent.project import Project
from pulse_agent.runs.reader import output_text
from pulse_agent.runs.run import Run
from pulse_agent.ui.run_output import Announcer
from pulse_agent.ui.run_report import DIM, Line, curve_lines

_LAST_LINES = 8


class FollowedRun:
    def __init__(self, project: Project, run: Run, settings: Settings, tell: Callable[[Line], object]) -> None:
        """It hears of every audit, but orders them only for the runs of this chat: others have their own watcher."""
        self.run, self._tell = run, tell
        self.status = "run starting"
        self._watcher = RunWatcher(run, settings)
        self._audits: list[Event] = []
        is_ours = run.info.pid == os.getpid()
        # A scheduled audit is made by another process, and a pasted key never leaves this one.
        has_pasted_key = keys.pasted((settings.model or "").partition("/")[0])
        wanted = settings.model_copy(update={"audits": settings.audits and is_ours and not has_pasted_key})
        self._auditor = Auditor(project, run, wanted, self._audits.append)
        self._announcer = Announcer()
        self._caught_up = False

    def poll(self) -> bool:
        """Whether the run goes on. What was raised and cleared before the chat first looked is no news."""
        events = self._watcher.poll()
        if not self._caught_up:
            events = [event for event in events if isinstance(event, FindingRaised) and event.finding.active]
        self._caught_up = True
        self._auditor.poll(self._watcher)
        events += self._audits
        self._audits.clear()
        report = self._watcher.report()
        lines = [line for event in events for line in self._announcer.lines(event)]
        if self._watcher.ended:
            lines = [(f"Run {self._name(report)}: {facts_of(report)}", {"bold": True}), *lines, *self._ending(report)]
        elif lines:
            lines.insert(0, (f"Run {self._name(report)}:", {"bold": True}))
        for line in lines:
            self._tell(line)
        latest = [f"{curve.name} {number(curve.last)}" for curve in report.main_curves(METRICS)[:1]]
        self.status = ", ".join([f"run at step {report.steps:,}" if report.steps else "run going", *latest])
        return not self._watcher.ended

    def _name(self, report: Report) -> str:
        return report.name or self.run.id

    def _ending(self, report: Report) -> Iterator[Line]:
        curves = report.main_curves(METRICS)[:4]
        yield from curve_lines(curves)
        if report.status == "failed" or not curves:
            for line in as_displayed(output_text(self.run, 4000)).splitlines()[-_LAST_LINES:]:
                yield f"  {line[:200]}", DIM
