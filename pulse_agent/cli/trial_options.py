"""The options of `pulse fix --run`, and the bench that they describe."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pulse_agent.cli.option_sets import option_set
from pulse_agent.errors import BadInput, Stopped
from pulse_agent.events import Notice, Question
from pulse_agent.project import Project
from pulse_agent.safety.gate import Gate

if TYPE_CHECKING:
    from pulse_agent.trials.trial import Bench

trial_options = option_set(
    click.option("--run", is_flag=True, help="Train before and after the fix, in a scratch view, and compare."),
    click.option("--command", "text", metavar="CMD", help="How to train. By default, the script is run as it is."),
    click.option(
        "--budget",
        type=click.FloatRange(0, min_open=True),
        metavar="SECONDS",
        help="Time for each trial, from its first step. By default, 120.",
    ),
    click.option("--steps", type=click.IntRange(1), metavar="N", help="Steps for each trial, in place of a time."),
    click.option("--python", metavar="PATH", help="The interpreter. By default, the active or project environment's."),
)


@dataclasses.dataclass(frozen=True)
class TrialOptions:
    run: bool
    text: str | None
    budget: float | None
    steps: int | None
    python: str | None

    @classmethod
    def take(cls, options: dict[str, Any]) -> TrialOptions | None:
        """Removes them from `options`. Any one of them asks for trials."""
        taken = {field.name: options.pop(field.name) for field in dataclasses.fields(cls)}
        return cls(**taken) if any(taken.values()) else None

    def bench(self, paths: Sequence[str], gate: Gate, yes: bool) -> Bench:
        from pulse_agent.runs.command import build_command
        from pulse_agent.trials.trial import DEFAULT_SECONDS, Bench, command_words

        first = Path(paths[0]).resolve()
        inside = first.is_relative_to(gate.project.root)
        project = gate.project if inside else Project.find(first if first.is_dir() else first.parent)
        project.require_narrow_root()
        if self.text:
            words = command_words(self.text, project, self.python)
        elif script := _script_among(paths):
            if [script] != [Path(path).resolve() for path in paths]:
                gate.emit(Notice(f"Trials run {project.label(script)}. To train in another way, pass --command."))
            words = build_command([str(script)], project.root, self.python)
        else:
            raise BadInput(
                'Pulse cannot tell how to train this.\nSay so, as in: --command "python train.py --epochs 2"'
            )
        cwd = Path.cwd().resolve() if Path.cwd().resolve().is_relative_to(project.root) else project.root
        seconds = self.budget or (None if self.steps else DEFAULT_SECONDS)
        bench = Bench(project, gate.settings, words, cwd, seconds, self.steps, gate.emit)
        risk = "There is no sandbox here, so a trial could write to your data, large files and any absolute path."
        if not (bench.confined or yes or gate.ask(Question("Run the trials anyway?", (risk,)))):
            raise Stopped(f"{risk}\nNothing was changed. Pass --yes to accept that, or leave out --run.")
        return bench


def _script_among(paths: Sequence[str]) -> Path | None:
    """The one script that is named or, of several files or a folder, the only one with a usual name."""
    places = [Path(path).resolve() for path in paths]
    if len(places) == 1 and places[0].suffix == ".py":
        return places[0]
    files = {file for place in places for file in (place.glob("*.py") if place.is_dir() else [place])}
    usual = [file for file in files if file.name in ("train.py", "main.py")]
    return usual[0] if len(usual) == 1 else None
