"""A notebook as the model sees it: numbered cells, without outputs. An edit leaves every other byte of it alone."""

from __future__ import annotations

import json
import re
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mllint.source import SourceError, parse
from mllint.source.notebook import json_members
from pulse_agent.changes.edit import FileEdit
from pulse_agent.changes.patcher import Document, replace_in_text
from pulse_agent.errors import BadInput, Refused

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_CELL_MARK = re.compile(r"^# %%(.*)\n?", re.MULTILINE)


def is_notebook(path: Path) -> bool:
    return path.suffix.lower() == ".ipynb"


@dataclass(frozen=True)
class Cell:
    number: int
    kind: str
    source: str

    @property
    def heading(self) -> str:
        return f"# %% cell {self.number}" + ("" if self.kind == "code" else f" [{self.kind}]")


@dataclass(frozen=True)
class Notebook:
    document: Document
    cells: tuple[Cell, ...]

    @classmethod
    def decode(cls, content: bytes, name: str) -> Notebook:
        document = Document.decode(content, name)
        try:
            stored = json.loads(document.text)["cells"] if document.text.strip() else []
            cells = [Cell(number, cell["cell_type"], "".join(cell["source"])) for number, cell in enumerate(stored, 1)]
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise BadInput(f"{name}: not a Jupyter notebook in format 4.") from error
        return cls(document, tuple(cells))

    @property
    def text(self) -> str:
        return "".join(f"{cell.heading}\n{cell.source.rstrip()}\n" for cell in self.cells)

    def cell(self, number: int) -> Cell:
        if not 1 <= number <= len(self.cells):
            raise Refused(f"{self.document.name}: there is no cell {number}; it has {len(self.cells)}.")
        return self.cells[number - 1]

    def replace(self, old: str, new: str, number: int | None) -> bytes:
        """Replace `old` in the given cell, or in the one cell that has it."""
        name = self.document.name
        exact = [cell for cell in self.cells if old in cell.source]
        edited = {}
        for cell in [self.cell(number)] if number else exact or self.cells:
            try:
                edited[cell.number] = replace_in_text(cell.source, old, new, f"{name}, cell {cell.number}")
            except Refused:
                if number or exact:
                    raise
        if len(edited) > 1:
            raise Refused(f"{name}: this edit matches cells {', '.join(map(str, edited))}. Say which with `cell`.")
        if not edited:
            # The patcher's refusal for the whole text shows the nearest lines.
            replace_in_text(self.text, old, new, name)
            raise Refused(f"{name}: an edit has to stay within one cell, and leave out its `# %%` line.")
        return self.with_source(*edited.popitem())

    def with_source(self, number: int, source: str) -> bytes:
        """The notebook with new text in a cell. The number after the last cell's adds a code cell."""
        if number == len(self.cells) + 1:
            return self._with_cells([*self._stored()["cells"], self._new_cell("code", source)])
        self.cell(number)
        text = self.document.text
        *_, cells = (start for key, start, _ in json_members(text, text.index("{")) if key == "cells")
        _, cell, _ = list(json_members(text, cells))[number - 1]
        *_, (start, end) = ((start, end) for key, start, end in json_members(text, cell) if key == "source")
        after = self.document.encode(text[:start] + _laid_out_like(text[start:end], source) + text[end:])
        known = self._problems(self.document.encode(text))
        if len(problems := self._problems(after)) > len(known):
            problem = next(problem for problem in problems if problem not in known)
            raise Refused(f"{problem}\nThis edit would break the cell, so nothing was changed.")
        return after

    def filled(self, text: str) -> bytes:
        """An empty notebook with the cells of `text`, which `# %%` lines divide."""
        first, *rest = _CELL_MARK.split(text)
        parts = [("", first), *zip(rest[::2], rest[1::2], strict=True)]
        kinds = ["markdown" if "markdown" in mark else "code" for mark, _ in parts]
        sources = [source.strip("\n") for _, source in parts]
        return self._with_cells([self._new_cell(*cell) for cell in zip(kinds, sources, strict=True) if cell[1]])

    def _problems(self, content: bytes) -> list[str]:
        """One for each cell that does not parse."""
        try:
            parsed = parse(content, self.document.name).notebook
        except SourceError as error:
            return [str(error)]
        return [str(problem).removesuffix(" (the cell was left out)") for problem in parsed.problems] if parsed else []

    def _stored(self) -> dict[str, Any]:
        empty = {"cells": [], "metadata": {}, "nbformat": 4, "nbformat_minor": 5}
        return json.loads(self.document.text) if self.document.text.strip() else empty

    def _new_cell(self, kind: str, source: str) -> dict[str, Any]:
        cell: dict[str, Any] = {"cell_type": kind, "metadata": {}, "source": _LINE.findall(source)}
        if kind == "code":
            cell |= {"execution_count": None, "outputs": []}
        if self._stored().get("nbformat_minor", 0) >= 5:
            cell["id"] = secrets.token_hex(4)
        return dict(sorted(cell.items()))

    def _with_cells(self, cells: list[dict[str, Any]]) -> bytes:
        """Laid out as Jupyter saves it."""
        return self.document.encode(json.dumps({**self._stored(), "cells": cells}, indent=1, ensure_ascii=False) + "\n")


class CellEdit(FileEdit):
    """Its diff is of the cells' text. That of the JSON is hard to judge, and would send outputs to the approver."""

    def diff(self, label: str) -> str:
        before, after = (
            content and Notebook.decode(content, label).text.encode(errors="replace")
            for content in (self.before, self.after)
        )
        return FileEdit(self.path, before, after).diff(label)


def _laid_out_like(original: str, source: str) -> str:
    """A cell's source as JSON, in the form and with the indentation of the value that it replaces."""
    if original.startswith('"'):
        return json.dumps(source, ensure_ascii=False)
    inside = original[1:-1]
    before, after = inside[: len(inside) - len(inside.lstrip())], inside[len(inside.rstrip()) :]
    lines = [json.dumps(line, ensure_ascii=False) for line in _LINE.findall(source)]
    return f"[{before}{(',' + (before or ' ')).join(lines)}{after}]" if lines else "[]"
