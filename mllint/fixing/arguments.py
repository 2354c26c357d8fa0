"""Adds, sets and removes the items between brackets, keeping their layout and comments."""

from __future__ import annotations

from collections.abc import Sequence

import libcst as cst

from mllint.edits import FixRefused, SetArgument
from mllint.fixing.expressions import replaced

Container = cst.Call | cst.List | cst.Tuple
_Item = cst.Arg | cst.BaseElement
_Gap = cst.BaseParenthesizableWhitespace
_NOTHING = cst.SimpleWhitespace("")


def items_of(container: Container) -> Sequence[_Item]:
    return container.args if isinstance(container, cst.Call) else container.elements


def with_argument(call: cst.Call, edit: SetArgument) -> cst.BaseExpression:
    index = _index_of(call, edit)
    if edit.code is None:
        if index is None:
            raise FixRefused(f"`{edit.keyword}` is not passed in this call itself")
        if call.args[index].keyword is None and any(not later.keyword for later in call.args[index + 1 :]):
            raise FixRefused(f"removing `{edit.keyword}` would shift the arguments after it")
        return without_item(call, index)
    if index is not None:
        old = call.args[index]
        return call.with_changes(
            args=[*call.args[:index], old.with_changes(value=replaced(old.value, edit.code)), *call.args[index + 1 :]]
        )
    equal = cst.AssignEqual(_NOTHING, _NOTHING)
    return _appended(call, cst.Arg(cst.parse_expression(edit.code), cst.Name(edit.keyword), equal))


def _index_of(call: cst.Call, edit: SetArgument) -> int | None:
    for index, argument in enumerate(call.args):
        if argument.keyword and argument.keyword.value == edit.keyword:
            return index
    if edit.position is None:
        return None
    leading = call.args[: edit.position + 1]
    if any(argument.star == "*" for argument in leading):
        raise FixRefused(f"`{edit.keyword}` may be among the unpacked arguments")
    positional = [argument for argument in leading if not argument.keyword and not argument.star]
    return edit.position if len(positional) > edit.position else None


def _appended(call: cst.Call, new: cst.Arg) -> cst.BaseExpression:
    if not call.args:
        return call.with_changes(args=[new])
    *gaps, closing = _gaps(call)
    between: _Gap = cst.SimpleWhitespace(" ")
    if isinstance(closing, cst.ParenthesizedWhitespace) and isinstance(gaps[-1], cst.ParenthesizedWhitespace):
        between = closing.with_changes(last_line=gaps[-1].last_line, indent=gaps[-1].indent)
        closing = closing.with_changes(first_line=cst.TrailingWhitespace(), empty_lines=())
    last = call.args[-1]
    if isinstance(last.value, cst.GeneratorExp) and not last.value.lpar:
        last = last.with_changes(value=last.value.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()]))
    return _rebuilt(call, [*call.args[:-1], last, new], [*gaps, between, closing])


def without_item(container: Container, index: int) -> cst.BaseExpression:
    items, gaps = list(items_of(container)), _gaps(container)
    del items[index]
    gaps[index : index + 2] = [_merged(gaps[index], gaps[index + 1], closes=index == len(items))]
    return _rebuilt(container, items, gaps)


def _merged(before: _Gap, after: _Gap, *, closes: bool) -> _Gap:
    """The one gap that is left when the item between two gaps goes."""
    if isinstance(before, cst.ParenthesizedWhitespace) and isinstance(after, cst.ParenthesizedWhitespace):
        comment = after.first_line.comment
        orphan = [cst.EmptyLine(before.indent, before.last_line, comment)] if comment else []
        lines = [*before.empty_lines, *orphan, *after.empty_lines]
        return after.with_changes(first_line=before.first_line, empty_lines=lines)
    if _has_comment(before) or _has_comment(after):
        return before if _has_comment(before) else after
    return after if closes or (isinstance(after, cst.ParenthesizedWhitespace) and not before.empty) else before


def _has_comment(gap: _Gap) -> bool:
    return "#" in cst.Module([]).code_for_node(gap)


def _gaps(container: Container) -> list[_Gap]:
    """The whitespace after the opening bracket, after each comma between items, and before the closing bracket."""
    items = items_of(container)
    after = [item.comma.whitespace_after if isinstance(item.comma, cst.Comma) else _NOTHING for item in items]
    if isinstance(container, cst.Call):
        closing = container.args[-1].whitespace_after_arg
        return [container.whitespace_before_args, *after[:-1], after[-1] if closing.empty else closing]
    if isinstance(container, cst.List):
        return [container.lbracket.whitespace_after, *after[:-1], container.rbracket.whitespace_before]
    if container.lpar:
        return [container.lpar[-1].whitespace_after, *after[:-1], container.rpar[0].whitespace_before]
    return [_NOTHING, *after[:-1], _NOTHING]


def _rebuilt(container: Container, items: Sequence[_Item], gaps: Sequence[_Gap]) -> cst.BaseExpression:
    ends_in_comma = isinstance(items_of(container)[-1].comma, cst.Comma)
    commas: list[cst.Comma | cst.MaybeSentinel] = [
        (item.comma if isinstance(item.comma, cst.Comma) else cst.Comma()).with_changes(whitespace_after=gap)
        for item, gap in zip(items[:-1], gaps[1:], strict=False)
    ]
    commas.append(cst.Comma() if ends_in_comma else cst.MaybeSentinel.DEFAULT)
    new = [item.with_changes(comma=comma) for item, comma in zip(items, commas, strict=False)]
    opening, closing = gaps[0], gaps[-1] if items else _NOTHING
    if isinstance(container, cst.Call):
        new = [item.with_changes(whitespace_after_arg=closing if item is new[-1] else _NOTHING) for item in new]
        return container.with_changes(args=new, whitespace_before_args=opening)
    if isinstance(container, cst.List):
        left, right = cst.LeftSquareBracket(opening), cst.RightSquareBracket(closing)
        return container.with_changes(elements=new, lbracket=left, rbracket=right)
    if not container.lpar and items:
        return container.with_changes(elements=new)
    lpar, rpar = [*container.lpar[:-1], cst.LeftParen(opening)], [cst.RightParen(closing), *container.rpar[1:]]
    return container.with_changes(elements=new, lpar=lpar, rpar=rpar)
