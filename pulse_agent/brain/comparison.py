"""Runs side by side."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pulse_agent.brain.report import METRICS, Curve, Report, strict


@dataclass(frozen=True)
class Comparison:
    reports: dict[str, Report]
    """By the label that a run is shown under."""
    curves: dict[str, dict[str, Curve]]
    """By variable, then by label. Those that most runs have come first."""

    def to_json(self) -> dict[str, Any]:
        runs = {
            label: {"run": report.run, "status": report.status, "findings": [f.to_json() for f in report.findings]}
            for label, report in self.reports.items()
        }
        metrics = {
            variable: {label: {"last": curve.last, "best": curve.best} for label, curve in curves.items()}
            for variable, curves in self.curves.items()
        }
        return {"runs": strict(runs), "metrics": strict(metrics)}


def compare(reports: Sequence[Report]) -> Comparison:
    names = [report.name for report in reports]
    labelled = {
        report.name if report.name and names.count(report.name) == 1 else report.run: report for report in reports
    }
    curves: dict[str, dict[str, Curve]] = {}
    for label, report in labelled.items():
        for curve in report.main_curves(METRICS):
            curves.setdefault(curve.variable, {})[label] = curve
    return Comparison(labelled, dict(sorted(curves.items(), key=lambda item: -len(item[1]))))
