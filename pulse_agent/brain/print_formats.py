"""What the numbers are in lines such as those of `print(epoch, loss)`, which do not say."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest

from pulse_agent.brain.assignments import key_of
from pulse_agent.brain.roles import Role, is_evaluation, meaning_of
from pulse_agent.runs.logs.rows import counter_name
from pulse_agent.runs.logs.unlabelled import BLANK, skeleton

_PERCENT_FIELD = re.compile(r"%[-+ #0]*\d*(?:\.\d+)?[a-zA-Z]")
_BRACE_FIELD = re.compile(r"\{(?::[^{}]*)?\}")
_METRICS = (Role.LOSS, Role.CONTEST, Role.SCORE, Role.REWARD)


def print_formats(code: Sequence[tuple[str, ast.AST]], losses: Mapping[str, bool]) -> dict[str, tuple[str, ...]]:
    """The names of the numbers, for each form of line that holds a metric and that only one call prints."""
    formats: dict[str, set[tuple[str, ...]]] = {}
    for scope, statement in code:
        match statement:
            case ast.Expr(ast.Call(ast.Name("print"), arguments)):
                parts = [part for argument in arguments for part in _parts(argument)]
                form = "".join(skeleton(part) if isinstance(part, str) else BLANK for part in parts)
                names = tuple(name for part in parts for name in _names(part, scope, losses))
                formats.setdefault(form, set()).add(names)
    return {
        form: names
        for form, (names, *rivals) in formats.items()
        if not rivals and any(meaning_of(name).role in _METRICS for name in names)
    }


def _parts(argument: ast.expr) -> Iterator[str | ast.expr]:
    match argument:
        case ast.Constant(str(text)):
            yield text
        case ast.JoinedStr(values):
            for value in values:
                yield from _parts(value.value if isinstance(value, ast.FormattedValue) else value)
        case ast.BinOp(ast.Constant(str(text)), ast.Mod(), values):
            yield from _filled(_PERCENT_FIELD.split(text), values.elts if isinstance(values, ast.Tuple) else [values])
        case ast.Call(ast.Attribute(ast.Constant(str(text)), "format"), values):
            yield from _filled(_BRACE_FIELD.split(text), values)
        case _:
            yield argument


def _filled(texts: list[str], values: Sequence[ast.expr]) -> Iterator[str | ast.expr]:
    return (part for pair in zip_longest(texts, values) for part in pair if part is not None)


def _names(part: str | ast.expr, scope: str, losses: Mapping[str, bool]) -> list[str]:
    if isinstance(part, str):
        return [""] * skeleton(part).count(BLANK)
    variable = _shown(part)
    if variable is None:
        return [""]
    name = ast.unparse(variable).removeprefix("self.")
    if (held_out := losses.get(key_of(variable, scope))) is not None:
        name = "val_loss" if held_out else "loss"
    if meaning_of(name).role in _METRICS:
        return [f"val_{name}" if is_evaluation(scope) and not meaning_of(name).held_out else name]
    return [name if counter_name(name) in ("step", "epoch") else ""]


def _shown(value: ast.expr) -> ast.expr | None:
    """The variable in `loss.item()`, `total / n`, `epoch + 1`, `losses[-1]` and `np.mean(losses)`."""
    match value:
        case ast.Name() | ast.Attribute():
            return value
        case ast.BinOp(inner, ast.Div()) | ast.BinOp(inner, ast.Add(), ast.Constant()):
            return _shown(inner)
        case ast.Subscript(inner, ast.UnaryOp()) | ast.Call(ast.Attribute(inner, "item" | "mean"), []):
            return _shown(inner)
        case ast.Call(ast.Name("float" | "round") | ast.Attribute(_, "mean" | "round"), [inner, *_]):
            return _shown(inner)
    return None
