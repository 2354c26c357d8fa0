"""What the training code says about its variables, read once when a run begins.

A poll cannot tell `total += loss` caught at random moments from a noisy loss, nor `val_loss = nan` before the first
validation from a fault. The source can.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pulse_agent.brain.roles import Role, meaning_of

MOST_FILES = 40
_CLASSIFIES = re.compile(r"cross_?entropy|nll|bce|softmax|sigmoid|classif|logit|np\.log|CausalLM", re.IGNORECASE)
_REGRESSES = re.compile(r"mse|l1_?loss|huber|mean_squared|\*\* ?2|square\(|pow\(2", re.IGNORECASE)
_POSITIVE = re.compile(
    r"(CrossEntropy|\bNLL|BCE|BCEWithLogits|MSE|L1)Loss\(|F\.(\w*cross_entropy\w*|(nll|mse|l1)_loss)\("
)
_SIGNED = re.compile(r"log_prob|Gaussian|Poisson|Cosine(Sim|Emb)|KLDiv|kl_div|(def|class) \w*(loss|criterion)", re.I)
_CONTEST = re.compile(r"import gym|from gym|\benv\.step\(|\b(class|def) Discriminator\b|\bdiscriminator\(|\bnetD\(")
_CLASS_COUNT = re.compile(r"\b(?:n|num|nb)_?(?:class|classes|labels)\s*=\s*(\d+)|\bvocab(?:_size)?\s*=\s*(\d+)", re.I)
_NON_FINITE = re.compile(r"-?(float\('[-+]?(inf|infinity|nan)'\)|(math|np|numpy|torch|jnp)\.(inf|nan))", re.IGNORECASE)


@dataclass(frozen=True)
class Cause:
    """An mllint diagnostic, as the code stood when the run began."""

    rule: str
    severity: str
    path: str
    line: int
    message: str
    code: str = ""


@dataclass(frozen=True)
class ScriptFacts:
    known: bool = False
    sums: tuple[str, ...] = ()
    """As `function:name`."""
    placeholders: tuple[str, ...] = ()
    """Names that are set to a literal NaN or infinity."""
    classes: tuple[int, ...] = ()
    regression: bool = False
    contest: bool = False
    losses_are_positive: bool = False
    diagnostics: tuple[Cause, ...] = ()

    def is_sum(self, name: str, scope: str) -> bool:
        last = _last_name(name)
        return f"{scope.rpartition('.')[2]}:{last}" in self.sums or (last != name and f".:{last}" in self.sums)

    def is_placeholder(self, name: str) -> bool:
        return _last_name(name) in self.placeholders

    def has_error(self, rules: Sequence[str]) -> bool:
        return any(cause.rule in rules and cause.severity == "error" for cause in self.diagnostics)

    def has_diagnostic(self, rule: str) -> bool:
        return any(cause.rule == rule and cause.severity != "info" for cause in self.diagnostics)


def read_script(entries: Sequence[Path]) -> ScriptFacts:
    """From these files and the modules beside them that they import."""
    trees = list(_with_imports(entries))
    if not trees:
        return ScriptFacts()
    try:
        text = "\n".join(ast.unparse(tree) for tree in trees)
        assignments = [found for tree in trees for found in _assignments(tree, "")]
    except RecursionError:
        return ScriptFacts()
    zeroed = {key for key, value, adds in assignments if not adds and _is_zero(value)}
    losses = [value for key, value, _ in assignments if meaning_of(key.partition(":")[2]).role is Role.LOSS]
    return ScriptFacts(
        known=True,
        sums=tuple(sorted({key for key, _, adds in assignments if adds and key in zeroed})),
        placeholders=tuple(sorted({key.partition(":")[2] for key, value, _ in assignments if _is_non_finite(value)})),
        classes=_classes(trees, text),
        regression=bool(_REGRESSES.search(text)) and not _CLASSIFIES.search(text),
        contest=bool(_CONTEST.search(text)),
        losses_are_positive=bool(_POSITIVE.search(text)) and not _SIGNED.search(text) and all(map(_is_plain, losses)),
        diagnostics=_diagnostics(entries),
    )


def _with_imports(entries: Sequence[Path]) -> Iterator[ast.Module]:
    from mllint.source import SourceError, parse

    files = list(dict.fromkeys(entries))
    for file in files:
        try:
            tree = parse(file.read_bytes(), str(file)).tree
        except (OSError, SourceError):
            continue
        yield tree
        for module in _imported(tree):
            for folder in (file.parent, entries[0].parent):
                found = folder / (module.replace(".", "/") + ".py")
                if found not in files and len(files) < MOST_FILES and found.is_file():
                    files.append(found)


def _imported(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module or "__init__"
            yield from (f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names)


def _assignments(node: ast.AST, scope: str) -> Iterator[tuple[str, ast.expr, bool]]:
    """Each as (`function:name`, value, whether it adds to the old value). Attributes have the scope `.`."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.AugAssign) and isinstance(child.op, ast.Add):
            yield _key(child.target, scope), child.value, True
        elif isinstance(child, ast.Assign | ast.AnnAssign) and child.value:
            for target in child.targets if isinstance(child, ast.Assign) else [child.target]:
                for name, value in _paired(target, child.value):
                    adds = isinstance(value, ast.BinOp) and ast.unparse(value).startswith(f"{ast.unparse(name)} + ")
                    yield _key(name, scope), value, adds
        elif not isinstance(child, ast.expr):
            yield from _assignments(child, child.name if isinstance(child, ast.FunctionDef) else scope)


def _paired(target: ast.expr, value: ast.expr) -> Iterator[tuple[ast.expr, ast.expr]]:
    if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        yield from zip(target.elts, value.elts, strict=False)
    elif isinstance(value, ast.Dict):
        for key, item in zip(value.keys, value.values, strict=True):
            if key is not None:
                yield ast.Subscript(target, key), item
    else:
        yield target, value


def _key(target: ast.expr, scope: str) -> str:
    return f"{scope if isinstance(target, ast.Name) else '.'}:{_last_name(ast.unparse(target))}"


def _last_name(name: str) -> str:
    names = re.findall(r"[A-Za-z_]\w*", name.removesuffix(" (eval)"))
    return str(names[-1]) if names else name


def _is_zero(value: ast.expr) -> bool:
    return bool(re.match(r"0(\.0)?$|\w+\.(zeros|tensor\(0(\.0)?[,)])", ast.unparse(value)))


def _is_non_finite(value: ast.expr) -> bool:
    return bool(_NON_FINITE.fullmatch(ast.unparse(value)))


def _is_plain(value: ast.expr) -> bool:
    return not any(isinstance(node, ast.Sub | ast.Lambda) for node in ast.walk(value)) and not re.search(
        r"-(?!1\b)|^(?!.*(loss|criterion|crit|entropy|eval|test|train|sum|mean|^0|^\[|inf|nan))",
        ast.unparse(value),
        re.I,
    )


def _classes(trees: Sequence[ast.Module], text: str) -> tuple[int, ...]:
    """Counts that the code names, else the widths of linear layers that feed no other."""
    named = {int(count) for found in _CLASS_COUNT.findall(text) for count in found if count}
    layers = [
        [argument.value if isinstance(argument, ast.Constant) else None for argument in node.args[:2]]
        for tree in trees
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and len(node.args) >= 2 and ast.unparse(node.func).endswith("Linear")
    ]
    last = {width for _, width in layers if isinstance(width, int)} - {width for width, _ in layers}
    return tuple(sorted({max(count, 2) for count in named or last if isinstance(count, int)}))


def _diagnostics(entries: Sequence[Path]) -> tuple[Cause, ...]:
    import mllint

    try:
        found = mllint.lint(entries).diagnostics
    except Exception:
        return ()  # `pulse lint` says what is wrong; the run is watched all the same.
    return tuple(
        Cause(
            item.rule, item.severity.value, item.path, item.line, item.message, "".join(item.location.lines[:1]).strip()
        )
        for item in found
    )
