"""How many of the real bugs in fixtures/lint_labels/real_bugs.tsv are named by the right rule.

    make bench-lint_bugs ARGS="FOLDER..."

The folders are checkouts of the repositories that the label file names. Every fix that is offered is verified too.
"""

import argparse
import sys
from pathlib import Path

import mllint
from tests.benchmarks import lint_labels
from tests.benchmarks.lint_pairs import TARGET
from tests.benchmarks.lint_quiet import refusals


def measure(folder, labels):
    """Prints the figures of one checkout, and says whether they meet the target."""
    bugs = [(path, row["rule"]) for path in sorted(folder.rglob("*.py")) if (row := lint_labels.matching(labels, path))]
    if not bugs:
        sys.exit(f"{folder} holds none of the labelled programs")
    named, mild, fixable = 0, 0, []
    for path, rule in bugs:
        findings = mllint.lint(path).diagnostics
        fixable += (found for found in findings if found.fix)
        if severities := {found.severity for found in findings if found.rule == rule}:
            named += 1
            mild += severities == {mllint.Severity.INFO}
        else:
            print(f"missed: {path.relative_to(folder)}: {rule}")
    refused = list(refusals(fixable))
    print(*(f"refused: {refusal}\n" for refusal in refused), sep="", end="")
    print(f"{folder}: {named} of {len(bugs)} named by the right rule ({named / len(bugs):.0%}, target {TARGET:.0%})")
    print(f"{folder}: {mild} of those only as info")
    print(f"{folder}: {len(fixable) - len(refused)} of {len(fixable)} fixes pass verification")
    return named / len(bugs) >= TARGET and not refused


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="+", type=Path)
    labels = lint_labels.read("real_bugs.tsv")
    met = [measure(folder, labels) for folder in parser.parse_args().folders]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
