"""Files of the project, how their imports resolve, and the variables of a running function."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path

from mllint.facts.values import Function, Value
from mllint.facts.vocabulary import words
from mllint.source import Source, SourceError
from mllint.workspace import Workspace


# A folder or script of the same name never hides these: `examples/keras/` is not Keras.
LIBRARIES = words(
    "torch torchvision numpy pandas scipy sklearn imblearn keras tensorflow jax flax optax transformers accelerate "
    "lightning pytorch_lightning lightning_fabric timm argparse os sys math time random typing dataclasses copy json "
    "collections functools itertools logging pathlib re tqdm yaml hydra omegaconf matplotlib PIL __future__"
)
_PROJECT_MARKS = (".git", "pyproject.toml", "setup.py", "pulse.json")
_MAX_LEVELS_UP = 5
_ATTRIBUTE_STORE = re.compile(r"\.(\w+) *(?:[-+*/|]?=[^=]|:[^=\n]+=)")
_REBOUND = re.compile(r"(?:global|nonlocal) ([\w, ]+)\n")


class Scope:
    """The variables of one module, class body or call."""

    def __init__(self, module: Module, parent: Scope | None, born: int, function: Function | None = None) -> None:
        self.module = module
        self.parent = parent
        self.born = born
        self.function = function
        self.names: dict[str, Value] = {}
        self.parameters: dict[str, Value] = {}
        self.outer: dict[str, Scope] | None = None  # Where its `global` and `nonlocal` names live.
        self.returns: list[tuple[Value, int]] = []
        self.yields: list[Value] | None = None


class Module(Value):
    """A file of the project. An imported one is only read as far as the names asked of it need."""

    def __init__(self, source: Source, is_entry: bool) -> None:
        self.source = source
        self.is_entry = is_entry
        self.started = is_entry
        self.scope = Scope(self, None, 0)
        self.stars: list[Value] = []
        self.sought: set[str] = set()

    @cached_property
    def bindings(self) -> dict[str, list[ast.stmt]]:
        """The top-level statements that bind each name; star imports are under `*`."""
        found: dict[str, list[ast.stmt]] = {}
        for statement in walk_statements(self.source.tree.body):
            for name in bound_names(statement):
                found.setdefault(name, []).append(statement)
        return found

    @cached_property
    def attribute_stores(self) -> Counter[str]:
        return Counter(_ATTRIBUTE_STORE.findall(self.source.text))

    @cached_property
    def rebound(self) -> set[str]:
        """Names that some function assigns from the inside."""
        text = self.source.text
        if "global " not in text and "nonlocal " not in text:
            return set()
        return {name.strip() for names in _REBOUND.findall(text) for name in names.split(",")}


class Package(Value):
    """A folder of the project's modules, with its `__init__.py` if it has one."""

    def __init__(self, folder: Path, init: Module | None) -> None:
        self.folder = folder
        self.init = init


class Imports:
    """Finds the project's own modules from an importing file, as running a script near it would."""

    def __init__(self, entry: Module, workspace: Workspace) -> None:
        self.workspace = workspace
        self.entry_path = entry.source.path
        self._found: dict[tuple[Path, str], Module | Package | None] = {}
        self._modules: dict[Path, Module | None] = {self.entry_path: entry}

    def top_level(self, name: str, importer: Module) -> Module | Package | None:
        if name in LIBRARIES:
            return None
        for folder in (*search_path(self.entry_path.parent), importer.source.path.parent):
            if found := self.child(folder, name):
                return found
        return None

    def relative(self, level: int, importer: Module) -> Package:
        parents = importer.source.path.parents
        folder = parents[min(level, len(parents)) - 1]
        return Package(folder, self._module(folder / "__init__.py"))

    def child(self, folder: Path, name: str) -> Module | Package | None:
        if (folder, name) not in self._found:
            self._found[folder, name] = self._look(folder / name)
        return self._found[folder, name]

    def _look(self, stem: Path) -> Module | Package | None:
        try:
            if not stem.is_dir():
                return self._module(stem.with_name(stem.name + ".py"))
            if init := self._module(stem / "__init__.py"):
                return Package(stem, init)
            holds_code = any(stem.glob("*.py")) or any(stem.glob("*/__init__.py"))
            return self._module(stem.with_name(stem.name + ".py")) or (Package(stem, None) if holds_code else None)
        except OSError:
            return None

    def _module(self, path: Path) -> Module | None:
        if path not in self._modules:
            self._modules[path] = None
            if self.workspace.is_file(path):
                with suppress(SourceError):  # It is reported when it is linted itself.
                    self._modules[path] = Module(self.workspace.load(path), is_entry=False)
        return self._modules[path]


@lru_cache(maxsize=256)
def search_path(folder: Path) -> tuple[Path, ...]:
    """The folder and those above it, up to the project's root."""
    found = []
    for candidate in (folder, *folder.parents)[: _MAX_LEVELS_UP + 1]:
        found.append(candidate)
        if any((candidate / mark).exists() for mark in _PROJECT_MARKS):
            return (*found, candidate / "src")
    # With no root in sight, go no higher than the folder that holds the enclosing package, or one level.
    packages = next((depth for depth, above in enumerate(found) if not (above / "__init__.py").exists()), 0)
    return tuple(found[: max(packages, 1) + 1])


def walk_statements(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Every statement of a block and of the blocks in it, but not those of the functions and classes it defines."""
    pending = body[::-1]
    while pending:
        statement = pending.pop()
        yield statement
        if hasattr(statement, "body") and not hasattr(statement, "decorator_list"):
            for block in reversed(blocks_of(statement)):
                pending += block[::-1]


def blocks_of(statement: ast.AST) -> list[list[ast.stmt]]:
    clauses = [*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    blocks = [getattr(statement, "body", None), *(clause.body for clause in clauses)]
    blocks += [getattr(statement, "orelse", None), getattr(statement, "finalbody", None)]
    return [block for block in blocks if isinstance(block, list) and block]


def bound_names(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.Assign):
        return [name for target in statement.targets for name in _target_names(target)]
    if isinstance(statement, ast.AugAssign | ast.AnnAssign | ast.For):
        return _target_names(statement.target)
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return [statement.name]
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return [alias.asname or alias.name.partition(".")[0] for alias in statement.names]
    return []


def _target_names(target: ast.expr) -> list[str]:
    if isinstance(target, ast.Name):
        return [target.id]
    return [name for part in getattr(target, "elts", ()) for name in _target_names(part)]
