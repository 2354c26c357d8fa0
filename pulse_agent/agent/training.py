"""The watched runs that an agent or a chat has started. Each passes the gate, and none outlives its starter."""

from __future__ import annotations

import contextlib
import copy
import math
import os
import queue
import shlex
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

from pulse_agent.brain.context import context_of
from pulse_agent.brain.watcher import RunWatcher
from pulse_agent.changes.journal import Journal
from pulse_agent.config import Settings
from pulse_agent.errors import BadInput, PulseError
from pulse_agent.events import Emit, Event, Notice
from pulse_agent.project import Project
from pulse_agent.runs.command import find_python
from pulse_agent.runs.job import Job
from pulse_agent.runs.launch import Options, launch
from pulse_agent.runs.run import Run
from pulse_agent.runs.store import RunStore
from pulse_agent.safety.gate import Clearance, Gate
from pulse_agent.system.sandbox import Sandbox
from pulse_agent.system.shells import shell_argv
from pulse_agent.trials.trial import command_words


@dataclass(frozen=True)
class RunStarted(Event):
    type = "run_started"
    run: str
    command: str

    def describe(self) -> str:
        return f"Started run {self.run}."


@dataclass(frozen=True)
class RunEnded(Event):
    type = "run_ended"
    run: str
    status: str
    exit_code: int | None


@dataclass(frozen=True)
class TrainingCommand:
    text: str
    """As the classifier and the approver see it."""
    words: list[str]
    cwd: Path

    @classmethod
    def parse(cls, text: str, project: Project, cwd: Path) -> TrainingCommand:
        """A bare script or `-m` gets an interpreter, and `python` is that of the project's environment."""
        try:
            first = next(iter(shlex.split(text, posix=os.name != "nt")), "")
        except ValueError:
            first = text.split()[0]
        if first.endswith(".py") and not os.path.isfile(cwd / os.path.expanduser(first)):
            raise BadInput(f"{first}: there is no such file in {cwd}.")
        if first.endswith(".py") or first == "-m":
            text = f"python {text}"
        elif os.path.dirname(first) and not os.path.isabs(first) and not first.endswith(".ipynb"):
            return cls(text, shell_argv(text), cwd)  # Only the shell looks for it in `cwd`.
        return cls(text, command_words(text, project, find_python(project.root)), cwd)


@dataclass
class StartedRun:
    job: Job
    by_agent: bool
    sandbox: Sandbox | None
    recorded: threading.Event = field(default_factory=threading.Event)
    """Set once the run has ended, and what it wrote is in the history."""

    @property
    def has_ended(self) -> bool:
        """The run's own record says so a moment before the job does."""
        return self.job.wait(0) is not None or self.job.run.info.outcome is not None


class StartedRuns:
    """A thread sees each run to its end. Its events wait for `relay`, because only the main thread may draw."""

    def __init__(self, outlive_tasks: bool = False) -> None:
        self.outlive_tasks = outlive_tasks
        """Only where a person is there to see them, as in a chat."""
        self.started: dict[Run, StartedRun] = {}
        self._watchers: dict[Run, RunWatcher] = {}
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()

    def start(
        self,
        gate: Gate,
        clearance: Clearance,
        command: TrainingCommand,
        *,
        by_agent: bool,
        steps: int | None = None,
        seconds: float = math.inf,
    ) -> Run:
        """`clearance` is the gate's approval of the command. It is stopped after `seconds` by the clock."""
        assert clearance.decision.approved
        project, deadline = gate.project, time.monotonic() + seconds
        # For shell syntax, so that `python` means the same there.
        path = os.pathsep.join([os.path.dirname(find_python(project.root)), os.environ.get("PATH", os.defpath)])
        variables = {"PATH": path, "PYTHONUNBUFFERED": "1"}
        options = Options(max_steps=steps, env=variables, sandbox=gate.sandbox(clearance))
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._quiet(gate).performing(clearance))
            run = RunStore(project.runs_dir).create(command.words, command.cwd)
            context_of(run, gate.settings.stall_seconds)  # Of the script as it is now, before any further edit.
            started = self.started[run] = StartedRun(
                stack.enter_context(launch(run, options)), by_agent, options.sandbox
            )
            threading.Thread(target=self._see_through, args=(started, stack.pop_all(), deadline), daemon=True).start()
        gate.emit(RunStarted(run.id, command.text))
        return run

    @property
    def live(self) -> list[Run]:
        return [run for run, started in self.started.items() if not started.has_ended]

    def watcher(self, run: Run, settings: Settings) -> RunWatcher:
        """Kept, so that a second look at a long run reads only what is new."""
        if run not in self._watchers or (self._watchers[run].ended and run.alive):
            self._watchers[run] = RunWatcher(run, settings)
        return self._watchers[run]

    def relay(self, emit: Emit) -> None:
        """Pass on what has happened. Afterwards, every run that has ended is in the history."""
        for started in self.started.values():
            while not started.recorded.is_set() and started.has_ended:
                started.recorded.wait(0.1)
        while not self._events.empty():
            emit(self._events.get())

    def stop(self, runs: list[Run], why: str, emit: Emit) -> None:
        """Stop these, say so, and wait until they have ended."""
        for run in runs:
            self.started[run].job.stop(why)
        for run in runs:
            emit(Notice(f"Stopping run {run.id}, because {why}. `pulse report {run.id}` shows it.", warning=True))
        # After another Ctrl-C they end all the same, unawaited.
        with contextlib.suppress(KeyboardInterrupt):
            for run in runs:
                self.started[run].job.wait()
        self.relay(emit)

    def _quiet(self, gate: Gate) -> Gate:
        """The same gate, with its present undo group, and its events held back."""
        quiet = copy.copy(gate)
        quiet.emit, quiet.journal = self._events.put, Journal(gate.project, gate.settings, self._events.put)
        return quiet

    def _see_through(self, started: StartedRun, recording: contextlib.ExitStack, deadline: float) -> None:
        job = started.job
        try:
            with recording:
                if job.wait(deadline - time.monotonic()) is None:
                    job.stop("its time ran out")
            self._events.put(RunEnded(job.run.id, job.run.status, job.wait()))
        except (PulseError, OSError) as error:
            self._events.put(Notice(f"Run {job.run.id} was not recorded in full: {error}", warning=True))
        finally:
            started.recorded.set()
