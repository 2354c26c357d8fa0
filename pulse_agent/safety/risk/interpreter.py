"""Walks a command as bash would run it, without running anything, and hands each program over to be judged."""

import contextlib
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from tree_sitter import Node

from pulse_agent.project import Project
from pulse_agent.safety.assessment import Kind
from pulse_agent.safety.risk.access import Access, Disk
from pulse_agent.safety.risk.builtins import BUILTINS, assign
from pulse_agent.safety.risk.call import Call
from pulse_agent.safety.risk.dispatch import judge
from pulse_agent.safety.risk.findings import Findings
from pulse_agent.safety.risk.grammar import Stage, between, parse, pipelines, text_of
from pulse_agent.safety.risk.places import Places
from pulse_agent.safety.risk.redirects import Redirects
from pulse_agent.safety.risk.rewriting import rewrite
from pulse_agent.safety.risk.state import NEXT_FIELD, State, merge
from pulse_agent.safety.risk.unknowns import ANY, NAME, NUMBER, UNSET
from pulse_agent.safety.risk.words import LONGEST_VALUE, Words
from pulse_agent.system.environment import command_environment

MOST_STEPS = 20_000
MOST_SECONDS = 5.0
DEEPEST = 20

_GROUPS = ("program", "compound_statement", "do_group", "else_clause", "ERROR")


class TooInvolved(Exception):
    """Following the command further would take too long."""


class Interpreter:
    def __init__(self, project: Project) -> None:
        self.findings = Findings()
        self.disk = Disk(Places(project))
        self.environment = command_environment({"TMPDIR": str(self.disk.places.scratch)})
        self._printed: list[list[str]] = [[]]
        self._steps = self._depth = 0
        self._deadline = time.thread_time() + MOST_SECONDS

    def run_source(self, source: str, state: State, stdin: str = "") -> list[State]:
        if len(source) > LONGEST_VALUE:
            raise TooInvolved
        tree = parse(rewrite(source))
        if tree.has_error:
            self.findings.flag(Kind.OPAQUE, "the shell syntax could not be understood")
        with self._deeper():
            return self._sequence(tree.children, [state], stdin)

    def run_argv(self, argv: Sequence[str], state: State, stdin: str = "") -> list[State]:
        self.spend()
        state = replace(state, succeeded=None)
        if not argv:
            return [state]
        call = Call(argv[0], tuple(argv[1:]), state, stdin, self)
        with self._deeper():
            if body := state.functions.get(call.name):
                return self._call_function(body, call)
            if builtin := BUILTINS.get(call.name):
                return builtin(call) or [state]
            with self._capture() as printed:
                judge(call)
            self._printed[-1] += printed or [ANY]
        return [state]

    def substitute(self, node: Node, state: State) -> str:
        """What `$(…)` or `<(…)` prints."""
        with self._capture() as printed:
            self._sequence(node.children, [state], ANY)
        return _one_text(printed).rstrip("\n")

    def print(self, text: str) -> None:
        self._printed[-1].append(text)

    def misread(self, text: str) -> None:
        self.findings.flag(Kind.OPAQUE, "this part could not be understood: {}", text.strip())

    def spend(self) -> None:
        self._steps += 1
        if self._steps > MOST_STEPS or time.thread_time() > self._deadline:
            raise TooInvolved

    @contextlib.contextmanager
    def _deeper(self) -> Iterator[None]:
        if self._depth >= DEEPEST:
            raise TooInvolved
        self._depth += 1
        yield
        self._depth -= 1

    @contextlib.contextmanager
    def _capture(self) -> Iterator[list[str]]:
        self._printed.append([])
        yield self._printed[-1]
        self._printed.pop()

    def _sequence(self, nodes: Iterable[Node], states: list[State], stdin: str) -> list[State]:
        before = states
        for node in nodes:
            if node.type == "&":
                self.findings.flag(Kind.BACKGROUND, "`&` leaves a process running in the background")
                states = before
            elif node.is_named and node.type != "comment":
                # What no branch reaches is judged all the same.
                before = [state for state in states if not state.leaving] or states
                jumping = [state for state in states if state.leaving]
                states = merge(
                    [*(after for state in before for after in self._statement(node, state, stdin)), *jumping]
                )
        return states

    def _statement(self, node: Node, state: State, stdin: str) -> list[State]:
        """An and-or list. Every part is judged, even one that seems unable to run."""
        self.spend()
        states = [state]
        for stages in pipelines(node):
            skip_on = {"&&": False, "||": True}.get(stages[0].joined_by)
            skipping = [] if skip_on is None else [each for each in states if each.succeeded in (None, skip_on)]
            running = [each for each in states if skip_on is None or each.succeeded is not skip_on]
            ran = [after for each in running or states for after in self._pipeline(stages, each, stdin)]
            states = merge([*(ran if running else []), *(replace(each, succeeded=skip_on) for each in skipping)])
        return states

    def _pipeline(self, stages: list[Stage], state: State, stdin: str) -> list[State]:
        for stage in stages[:-1]:
            with self._capture() as printed:
                self._stage(stage, state, stdin)
            stdin = _one_text(printed)
        after = self._stage(stages[-1], state, stdin)
        if len(stages) > 1:
            return [replace(state, succeeded=None)]
        return [replace(each, succeeded=None) for each in after] if stages[0].negated else after

    def _stage(self, stage: Stage, state: State, stdin: str) -> list[State]:
        node = stage.node
        own = [child for child in node.named_children if child.type == "file_redirect"] if node else []
        files = Access("a redirect", state.cwd, self.disk, self.findings)
        redirects = Redirects([*own, *stage.redirects], Words(self, state), files, stdin)
        with self._capture() as printed:
            if node is None:
                self.print(redirects.stdin if redirects.reads else "")
                after = self.run_argv(redirects.arguments, state, redirects.stdin)
            elif node.type == "command":
                after = self._command(node, state, redirects)
            else:
                if redirects.arguments:
                    self.misread(" ".join(redirects.arguments))
                after = self._compound(node, state, redirects.stdin)
        if not redirects.deliver(_one_text(printed)):
            self._printed[-1] += printed
        return after

    def _command(self, node: Node, state: State, redirects: Redirects) -> list[State]:
        for left, right in zip(node.children, node.children[1:], strict=False):
            if between(node, left.end_byte, right.start_byte).strip(" \t"):
                self.misread(text_of(node))
        settings = [child for child in node.children if child.type == "variable_assignment"]
        parts = [child for child in node.children if child.type not in ("variable_assignment", "file_redirect")]
        argv = [*Words(self, state).fields(parts), *redirects.arguments]
        inner = state
        for setting in settings:
            inner = self._assignment(setting, inner, exported=True)
        after = self.run_argv(argv, inner, redirects.stdin)
        if not argv or not settings:
            return after
        temporary = {text_of(setting.child_by_field_name("name")) for setting in settings}
        kept = [{name: value for name, value in each.variables.items() if name not in temporary} for each in after]
        return [replace(each, variables={**state.variables, **own}) for each, own in zip(after, kept, strict=True)]

    def _compound(self, node: Node, state: State, stdin: str) -> list[State]:
        handlers: dict[str, Callable[[Node, State, str], list[State]]] = {
            "subshell": self._subshell,
            "if_statement": self._if,
            "case_statement": self._case,
            "for_statement": self._for,
            "while_statement": self._while,
            "c_style_for_statement": self._counted,
            "function_definition": self._function,
            "declaration_command": self._declaration,
            "variable_assignments": self._declaration,
        }
        if node.type in handlers:
            return handlers[node.type](node, state, stdin)
        if node.type == "variable_assignment":
            return [self._assignment(node, state, exported=False)]
        if node.type == "unset_command":
            Words(self, state).scan(node)
            return [state.assign({text_of(child): UNSET for child in node.named_children})]
        if node.type == "test_command" or text_of(node).startswith("(("):
            Words(self, state).scan(node)
            return [replace(state, succeeded=None)]
        if node.type not in _GROUPS:
            self.misread(text_of(node))
        return self._sequence(node.children, [state], stdin)

    def _assignment(self, node: Node, state: State, *, exported: bool) -> State:
        words = Words(self, state)
        target, source = node.child_by_field_name("name"), node.child_by_field_name("value")
        name, value = text_of(target), words.value(source)
        if target and target.type == "subscript":
            words.scan(target)
            name, value = name.partition("[")[0], ANY
        elif any(child.type == "+=" for child in node.children):
            earlier = words.variable(name).replace(UNSET, "")
            value = earlier + NEXT_FIELD * bool(earlier and source and source.type == "array") + value
        return assign(Call("the command", (), state, "", self), name, value, exported=exported)

    def _declaration(self, node: Node, state: State, stdin: str) -> list[State]:
        keyword = node.children[0].type
        for child in node.named_children:
            if child.type == "variable_assignment":
                state = self._assignment(child, state, exported=keyword == "export")
            elif child.type != "variable_name":
                call = Call(keyword, tuple(Words(self, state).fields([child])), state, stdin, self)
                state = (BUILTINS["declare"](call) or [state])[0]
        return [state]

    def _subshell(self, node: Node, state: State, stdin: str) -> list[State]:
        self._sequence(node.children, [state], stdin)
        return [replace(state, succeeded=None)]

    def _if(self, node: Node, state: State, stdin: str) -> list[State]:
        untaken, ends = [state], []
        for clause in (node, *(child for child in node.children if child.type == "elif_clause")):
            parts = [child for child in clause.children if child.type not in ("elif_clause", "else_clause")]
            then = next((index for index, child in enumerate(parts) if child.type == "then"), 0)
            tested = self._sequence(parts[:then], untaken, stdin)
            ends += self._sequence(parts[then:], tested, stdin)
            untaken = tested
        otherwise = [child for child in node.children if child.type == "else_clause"]
        return merge([*ends, *self._sequence(otherwise, untaken, stdin)])

    def _case(self, node: Node, state: State, stdin: str) -> list[State]:
        ends = [state]
        for item in node.named_children:
            patterns = item.children_by_field_name("value") if item.type == "case_item" else [item]
            for pattern in patterns:
                Words(self, state).scan(pattern)
            if item.type == "case_item":
                ends += self._sequence([child for child in item.children if child not in patterns], [state], stdin)
        return merge(ends)

    def _for(self, node: Node, state: State, stdin: str) -> list[State]:
        name = text_of(node.child_by_field_name("variable"))
        listed = node.children_by_field_name("value")
        states = [state]
        for value in (Words(self, state).fields(listed) if listed else state.arguments[1:]) or [NAME]:
            starting = [each if each.leaving else each.assign({name: value}) for each in states]
            after = self._sequence(node.children_by_field_name("body"), starting, stdin)
            states = [each.arriving("continue") for each in after]
        return [each.arriving("break") for each in states]

    def _while(self, node: Node, state: State, stdin: str) -> list[State]:
        """Each line of the input gets a round, and there are two at least, to see what one does to the next."""
        lines = list(dict.fromkeys(stdin.splitlines())) if re.search(r"\bread\b", text_of(node)) else [stdin]
        states = [state]
        for line in lines if 1 < len(lines) <= 100 else [ANY if len(lines) > 1 else "".join(lines)] * 2:
            after = self._sequence(node.children, states, line)
            states = merge([*states, *(each.arriving("break", "continue") for each in after)])
        return states

    def _counted(self, node: Node, state: State, stdin: str) -> list[State]:
        body = node.children_by_field_name("body")
        for child in node.named_children:
            if child not in body:
                Words(self, state).scan(child)
                state = state.assign(dict.fromkeys(re.findall(r"(\w+) *=", text_of(child)), NUMBER))
        return [each.arriving("break", "continue") for each in self._sequence(body * 2, [state], stdin)]

    def _call_function(self, body: Node, call: Call) -> list[State]:
        state = call.state
        after = self._statement(body, replace(state, arguments=(state.arguments[0], *call.arguments)), call.stdin)
        declared = " ".join(re.findall(r"\b(?:local|declare|typeset) [^;\n]*", text_of(body)))
        outer = {name: call.variable(name) or UNSET for name in re.findall(r" (\w+)", declared)}
        return [replace(each.arriving("return").assign(outer), arguments=state.arguments) for each in after]

    def _function(self, node: Node, state: State, stdin: str) -> list[State]:
        name, body = text_of(node.child_by_field_name("name")), node.child_by_field_name("body")
        if name == "command_not_found_handle" or body is None:
            self.misread(name)
        return [replace(state, functions={**state.functions, name: body})] if body else [state]


def _one_text(printed: list[str]) -> str:
    """Several prints may be alternatives as well as a sequence, so only a single one is taken as known."""
    distinct = list(dict.fromkeys(filter(None, printed)))
    return "".join(distinct) if len(distinct) <= 1 else ANY
