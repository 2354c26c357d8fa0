"""Model-labelled verdicts on public repositories, shared by the lint benchmarks."""

import csv
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "fixtures" / "lint_labels"


def read(name):
    """The rows of a tab-separated label file; lines that start with `#` describe it."""
    lines = [line for line in (FOLDER / name).read_text().splitlines() if line and not line.startswith("#")]
    return list(csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE))


def matching(rows, path, **fields):
    """The row for the file at `path`, wherever its repository is checked out, whose other fields are as given."""
    name = "/" + Path(path).resolve().as_posix()
    for row in rows:
        if name.endswith("/" + row["file"]) and all(row[key] == value for key, value in fields.items()):
            return row
    return None
