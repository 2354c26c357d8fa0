from textwrap import dedent

import pytest

import mllint


@pytest.fixture
def project(tmp_path):
    """Writes files into a fresh project, and returns the path of the last."""
    (tmp_path / "pyproject.toml").touch()

    def write(files):
        for name, text in ({"train.py": files} if isinstance(files, str) else files).items():
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(dedent(text))
        return path

    return write


@pytest.fixture
def rules_found(project):
    """The errors and warnings of the last file, as sorted rule ids. Every fix on offer must verify."""

    def lint(files):
        report = mllint.lint(project(files))
        assert not report.problems
        for found in report.diagnostics:
            assert not found.fix or mllint.fix(found)
        return sorted(found.rule for found in report.diagnostics if found.severity != "info")

    return lint
