"""One program with its arguments, as the code that judges it sees it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Protocol

from pulse_agent.safety.assessment import Kind
from pulse_agent.safety.risk.access import Access
from pulse_agent.safety.risk.disk import Disk
from pulse_agent.safety.risk.findings import Findings
from pulse_agent.safety.risk.state import State
from pulse_agent.safety.risk.unknowns import ANY

if TYPE_CHECKING:
    from tree_sitter import Node


class Shell(Protocol):
    """The interpreter, to the programs that hand commands back to it."""

    findings: Findings
    disk: Disk
    environment: dict[str, str]

    def run_source(self, source: str, state: State, stdin: str = "") -> list[State]: ...

    def run_argv(self, argv: Sequence[str], state: State, stdin: str = "") -> list[State]: ...

    def sequence(self, nodes: Iterable[Node], states: list[State], stdin: str) -> list[State]: ...

    def substitute(self, node: Node, state: State) -> str: ...

    def print(self, text: str) -> None: ...

    def misread(self, text: str) -> None: ...

    def spend(self) -> None: ...


@dataclass(frozen=True)
class Call:
    name: str
    """The program, with any subcommands."""
    arguments: tuple[str, ...]
    state: State
    stdin: str
    shell: Shell

    @property
    def files(self) -> Access:
        return Access(self.name, self.state.cwd, self.shell.disk, self.shell.findings)

    @property
    def findings(self) -> Findings:
        return self.shell.findings

    def flag(self, kind: Kind, does: str, name: str = "") -> None:
        self.findings.flag(kind, f"{self.name} {does}", name)

    def variable(self, name: str) -> str:
        return self.state.variables.get(name, self.shell.environment.get(name, ""))

    def inside(self, folder: str) -> Call:
        """The same call, made from another folder."""
        self.files.look(folder)
        cwd = self.files.locate(folder)
        return replace(self, state=replace(self.state.assign({"PWD": str(cwd or ANY)}), cwd=cwd))

    def run(self, argv: Sequence[str]) -> None:
        """Judge a command that this program starts."""
        self.shell.run_argv(argv, replace(self.state, functions={}), self.stdin)

    def run_shell(self, source: str, arguments: Sequence[str] = ()) -> None:
        """Judge shell code that this program runs in a new shell."""
        if ANY in source:
            self.flag(Kind.OPAQUE, "runs shell code that is known only when it runs")
        state = State(self.state.cwd, self.state.variables, tuple(arguments) or ("bash",), self.state.functions)
        if source.strip() != ANY:
            self.shell.run_source(source, state, self.stdin)
