"""Tables of runs."""

from __future__ import annotations

import shutil
from collections.abc import Sequence

import click

from pulse_agent.brain.comparison import Comparison
from pulse_agent.brain.wording import facts_of, number
from pulse_agent.ui.plots import plot
from pulse_agent.ui.terminal import inert, is_plain, say


def show_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = [[inert(cell).replace("\n", " ") for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for index, row in enumerate(table):
        say("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip(), bold=index == 0)


def show_comparison(comparison: Comparison) -> None:
    reports = comparison.reports
    rows = [["status", *map(facts_of, reports.values())]]
    rows.append(
        ["findings", *(", ".join(dict.fromkeys(f.check for f in r.findings)) or "none" for r in reports.values())]
    )
    for variable, curves in comparison.curves.items():
        cells = {label: f"{number(curve.last)} (best {number(curve.best)})" for label, curve in curves.items()}
        rows.append([variable, *(cells.get(label, "-") for label in reports)])
    show_table(["", *reports], rows)
    width = min(shutil.get_terminal_size().columns, 100)
    for variable, curves in list(comparison.curves.items())[:2]:
        points = {label: curve.points for label, curve in curves.items()}
        click.echo("\n" + plot(points, variable, width, color=not is_plain()))
