"""Describes the rules from their own text and examples. `python -m mllint.reference` prints docs/rules.md."""

from __future__ import annotations

from collections.abc import Iterator
from textwrap import fill, indent

from mllint import rules
from mllint.examples import Example
from mllint.formats.text import WIDTH
from mllint.rule import Rule

_INTRODUCTION = """\
# Lint rules

<!-- Generated from mllint/rules by `python -m mllint.reference > docs/rules.md`. -->

A `safe` fix is applied unasked where the facts are certain, and is otherwise offered for review. A `review` fix shows
its diff first. A rule that cannot resolve what it needs stays silent. [Linting](lint.md) explains how to run, select
and suppress rules; `pulse lint --explain RULE` prints an entry of this page."""


def _by_topic() -> Iterator[tuple[str, str, list[Rule]]]:
    for topic, title in rules.TOPICS.items():
        yield topic, title, [rules.load(rule_id) for rule_id, own in rules.topics().items() if own == topic]


def _paragraphs(rule: Rule, width: int) -> list[str]:
    texts = [rule.why, rule.advice, f"Left alone: {rule.leaves_alone}" if rule.leaves_alone else ""]
    return [fill(" ".join(text.split()), width, break_on_hyphens=False) for text in texts if text]


def explanation(rule: Rule) -> str:
    """What `--explain` prints."""
    heading = f"{rule.id} ({rule.severity}; {f'{rule.fixes} fix' if rule.fixes else 'no automatic fix'})"
    example = indent(Example(rule, rule.flagged[0]).diff, "    ")
    return "\n\n".join([heading, *_paragraphs(rule, WIDTH), example, f"To silence it: # mllint: ignore[{rule.id}]"])


def listing() -> str:
    """What `--list-rules` prints."""
    width = max(map(len, rules.topics()))
    return "\n\n".join(
        "\n".join(
            [f"{title} ({topic})"]
            + [f"  {rule.id:{width}}  {rule.severity:7}  {rule.fixes or ''}".rstrip() for rule in members]
        )
        for topic, title, members in _by_topic()
    )


def page() -> str:
    rows = [
        f"| [{rule.id}](#{rule.id}) | {topic} | {rule.severity} | {rule.fixes or 'none'} |"
        for topic, _, members in _by_topic()
        for rule in members
    ]
    parts = [_INTRODUCTION, "\n".join(["| Rule | Topic | Severity | Fix |", "| --- | --- | --- | --- |", *rows])]
    for _, title, members in _by_topic():
        parts.append(f"## {title}")
        for rule in members:
            parts += [f"### {rule.id}", *_paragraphs(rule, 120), f"```diff\n{Example(rule, rule.flagged[0]).diff}\n```"]
    return "\n\n".join(parts)


if __name__ == "__main__":
    print(page())
