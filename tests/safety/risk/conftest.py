import pytest

from pulse_agent.safety.risk import classify
from tests.support.commands import lay_out_project


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    """The project of the labelled commands. Tests only read it."""
    return lay_out_project(tmp_path_factory.mktemp("sample"))


@pytest.fixture
def kinds(project):
    """Writes the given files into an empty project, and returns the kinds that a command is flagged with."""

    def run(command, files=None):
        for name, text in (files or {}).items():
            path = project.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return {str(reason.kind) for reason in classify(command, project).reasons}

    return run
